"""Word-level perturbation and embedding noise for fairseq.

Importing this package loads neither torch nor fairseq; `import fairseq_cwr.tasks` does.
"""

from typing import TYPE_CHECKING

from fairseq_cwr.errors import InputError
from fairseq_cwr.tokens import Perturber, Vocabulary

if TYPE_CHECKING:
    from fairseq_cwr.decoding.translator import Translator
else:

    def __getattr__(name: str) -> object:
        # Deferred: every process that imports fairseq imports this package.
        if name == "Translator":
            from fairseq_cwr.decoding.translator import Translator

            return Translator
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


__all__ = ["InputError", "Perturber", "Translator", "Vocabulary"]

"""Word-level perturbation of integer arrays. Imports neither torch nor fairseq."""

from fairseq_cwr.tokens.perturber import Perturber
from fairseq_cwr.tokens.vocabulary import Vocabulary

__all__ = ["Perturber", "Vocabulary"]

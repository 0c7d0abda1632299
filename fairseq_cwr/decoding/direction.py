"""Translation from the target language to the source language, with a bidirectional model."""

import os
from pathlib import Path

from fairseq_cwr.corpus.databin import DataBin
from fairseq_cwr.errors import InputError

#: Why an export that is not recorded as bidirectional cannot translate in reverse.
FORWARD_ONLY_EXPORT = "was exported from a checkpoint that is not bidirectional"


def check_reversible(path: Path, forward_only_reason: str | None) -> None:
    """Raise `InputError` if the model at `path` has a reason to translate only forward."""
    if forward_only_reason:
        raise InputError(
            f"--reverse needs a bidirectional model, but {path} {forward_only_reason}. Pass a "
            "checkpoint from the first N updates of `fairseq-train --bidirectional-updates N`, or "
            "an export of such checkpoints."
        )


def swap_languages(data: DataBin) -> DataBin:
    """Return `data` with its source and target languages swapped."""
    return DataBin(os.pathsep.join(map(str, data.directories)), data.target, data.source)

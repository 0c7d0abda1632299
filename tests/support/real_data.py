"""The location of the public corpora, which are not part of the repository."""

import os
from pathlib import Path

import pytest

DATA_DIRECTORY = Path(
    os.environ.get("FAIRSEQ_CWR_DATA") or Path(__file__).parents[3] / "shared" / "data"
)

requires_real_data = pytest.mark.skipif(
    not DATA_DIRECTORY.is_dir(),
    reason="the public corpora are missing: set FAIRSEQ_CWR_DATA to their directory",
)

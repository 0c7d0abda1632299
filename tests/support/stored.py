"""The paths of files that earlier releases wrote."""

from pathlib import Path

_TESTS_DIRECTORY = Path(__file__).parents[1]
#: Holds one directory for each stored format.
STORED_ROOT = _TESTS_DIRECTORY / "stored"
STORED_DIRECTORY = STORED_ROOT / "0.1.0"
STORED_CHECKPOINT = STORED_DIRECTORY / "model" / "checkpoint_last.pt"
#: Written with the official fairseq 0.12.2.
OFFICIAL_CHECKPOINT = _TESTS_DIRECTORY / "patches" / "fairseq_0_12_2" / "checkpoint_last.pt"

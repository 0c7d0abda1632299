"""The files by which a model directory is recognised. Does not import torch."""

from pathlib import Path

#: The weights file of a fairseq export, with the name that `from_pretrained` expects.
EXPORTED_WEIGHTS_NAME = "model.pt"
#: This package's metadata in a CTranslate2 export.
CTRANSLATE2_METADATA_NAME = "translator.json"

_BEST_CHECKPOINT_NAME = "checkpoint_best.pt"
#: In order of precedence. A run directory has its export in `model`.
_MODEL_FILES = (
    EXPORTED_WEIGHTS_NAME,
    CTRANSLATE2_METADATA_NAME,
    _BEST_CHECKPOINT_NAME,
    f"model/{EXPORTED_WEIGHTS_NAME}",
    f"model/{CTRANSLATE2_METADATA_NAME}",
)


def find_model_file(path: Path) -> Path:
    """Return the checkpoint or the CTranslate2 metadata that `path` names. It may not exist."""
    if not path.is_dir():
        return path
    candidates = (path / name for name in _MODEL_FILES)
    return next(filter(Path.exists, candidates), path / _BEST_CHECKPOINT_NAME)


def find_ctranslate2_export(path: Path) -> Path | None:
    """Return the directory of the CTranslate2 export that `path` names, if it names one."""
    model_file = find_model_file(path)
    return model_file.parent if model_file.name == CTRANSLATE2_METADATA_NAME else None

"""The fairseq tasks. `--user-dir fairseq_cwr` or an import registers them and the models."""

import fairseq

from fairseq_cwr.patches import require_patches
from fairseq_cwr.tasks.classification import ClassificationPerturbConfig, ClassificationPerturbTask
from fairseq_cwr.tasks.translation import TranslationPerturbTask
from fairseq_cwr.tasks.translation_config import TranslationPerturbConfig

require_patches(fairseq)

__all__ = [
    "ClassificationPerturbConfig",
    "ClassificationPerturbTask",
    "TranslationPerturbConfig",
    "TranslationPerturbTask",
]

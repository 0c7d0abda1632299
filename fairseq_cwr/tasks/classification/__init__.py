"""`--task classification_perturb` and `--criterion classification`."""

from fairseq_cwr.tasks.classification.task import (
    ClassificationPerturbConfig,
    ClassificationPerturbTask,
)

__all__ = ["ClassificationPerturbConfig", "ClassificationPerturbTask"]

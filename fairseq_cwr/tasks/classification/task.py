"""The text classification task, `--task classification_perturb`."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, override

from fairseq.criterions import CRITERION_REGISTRY
from fairseq.data import FairseqDataset
from fairseq.models import ARCH_MODEL_REGISTRY
from fairseq.tasks import register_task

from fairseq_cwr.corpus.labelled.data import LabelledData
from fairseq_cwr.embedding import ConsistencyLoss, Site
from fairseq_cwr.errors import InputError
from fairseq_cwr.flag_names import format_flag
from fairseq_cwr.methods import NO_METHOD, TOKEN_METHODS, MethodChain
from fairseq_cwr.models import Classifier
from fairseq_cwr.patches.identity import DataIdentity
from fairseq_cwr.patches.plugin import CLASSIFICATION_TASK, get_config_name
from fairseq_cwr.tasks.base import PerturbingTask
from fairseq_cwr.tasks.classification.criterion import METRIC_FUNCTIONS, ClassificationCriterion
from fairseq_cwr.tasks.classification.dataset import LabelledDataset
from fairseq_cwr.tasks.config import NoiseConfig, get_explicit_flags, make_field
from fairseq_cwr.tasks.step import Objective
from fairseq_cwr.tokens import Vocabulary
from fairseq_cwr.tokens.ragged import Ints, Ragged


@dataclass
class ClassificationPerturbConfig(NoiseConfig):
    """The data directory and the noise flags."""

    data: str | None = make_field(None, "output directory of `fairseq-cwr prepare-labelled`")


@register_task(CLASSIFICATION_TASK, dataclass=ClassificationPerturbConfig)
class ClassificationPerturbTask(PerturbingTask):
    """Single-label text classification with noise on the training input."""

    @classmethod
    @override
    def validate_config(cls, cfg: Any) -> None:
        target_keys = {method.target_rate_key for method in TOKEN_METHODS.values()}
        if keys := get_explicit_flags(cfg.task).keys() & {*target_keys, "embed_noise_target"}:
            flags = " and ".join(map(format_flag, sorted(keys)))
            raise InputError(f"A classifier has no decoder: remove {flags}.")
        super().validate_config(cfg)
        architecture, criterion_name = get_config_name(cfg.model), get_config_name(cfg.criterion)
        if not issubclass(ARCH_MODEL_REGISTRY[architecture], Classifier):
            raise InputError(
                f"--arch {architecture} is not a classifier: use bilstm, textcnn or hf_encoder."
            )
        if not issubclass(CRITERION_REGISTRY[criterion_name], ClassificationCriterion):
            raise InputError(
                "--task classification_perturb needs --criterion classification, "
                f"not {criterion_name}."
            )
        metric = cfg.checkpoint.best_checkpoint_metric
        if metric not in ("loss", *METRIC_FUNCTIONS):
            raise InputError(
                f"--best-checkpoint-metric must be one of loss, {', '.join(METRIC_FUNCTIONS)}, "
                f"not {metric}."
            )
        is_higher_better = metric in METRIC_FUNCTIONS
        if cfg.checkpoint.maximize_best_checkpoint_metric != is_higher_better:
            raise InputError(
                f"These flags would keep the checkpoint with the worst {metric}: "
                f"{'add' if is_higher_better else 'remove'} --maximize-best-checkpoint-metric."
            )

    def __init__(self, cfg: ClassificationPerturbConfig, **_: Any) -> None:
        if not cfg.data:
            raise InputError(
                "The `data` argument is missing: pass the output directory of "
                "`fairseq-cwr prepare-labelled`."
            )
        super().__init__(cfg)
        self.data = LabelledData(Path(cfg.data))
        #: A Hugging Face model's config as JSON, so that a checkpoint loads without that model.
        self.encoder_config: str | None = None
        method = MethodChain.parse(cfg.perturb_method or NO_METHOD.name).segmentation
        if method.resegments and (pretrained := self.data.metadata.pretrained):
            raise InputError(
                f"--perturb-method {method.name} samples from the unigram model that "
                f"prepare-labelled trains, but {cfg.data} has the fixed segmentation of "
                f"{pretrained}. Use another method."
            )

    @override
    def load_dataset(self, split: str, combine: bool = False, **kwargs: Any) -> None:
        dataset = LabelledDataset(*self.data.read_labelled(split), self.data.tokenizer.pad_id)
        # fairseq-validate passes task_cfg; the trainer does not.
        self.add_dataset(split, dataset, for_evaluation="task_cfg" in kwargs)

    @override
    def filter_indices_by_size(
        self, indices: Ints, dataset: FairseqDataset, max_positions: Any = None, *_: Any, **__: Any
    ) -> Ints:
        """Return all `indices`, or raise `InputError`: preparation has truncated the texts."""
        _, overlong_indices = dataset.filter_indices_by_size(indices, max_positions)
        if len(overlong_indices):
            raise InputError(
                f"{len(overlong_indices)} texts do not fit in --max-tokens {max_positions}: raise "
                "it, use --batch-size, or prepare the data with a lower --max-length."
            )
        return indices

    @override
    def state_dict(self) -> dict[str, Any]:
        return {**super().state_dict(), "encoder_config": self.encoder_config}

    @override
    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        super().load_state_dict(state_dict)
        self.encoder_config = state_dict.get("encoder_config")

    @override
    def build_vocabulary(self, input_name: str) -> Vocabulary:
        protected_pieces = self.cfg.perturb_protect.split()
        return self.data.tokenizer.build_vocabulary(self.cfg.perturb_subwords, protected_pieces)

    @override
    def read_training_corpus(self, input_name: str) -> Iterable[Ints]:
        """Return all texts as one array. Each ends in a special token, so no word spans two."""
        return [self.data.read_sentences(self.cfg.train_subset).values]

    @override
    def read_source_sentences(self, dataset: Any) -> Ragged:
        sentences: Ragged = dataset.sentences
        return sentences

    @override
    def find_subword_model(self, input_name: str, convention: str) -> Path | None:
        return self.data.find_subword_model(convention)

    @override
    def describe_data(self) -> DataIdentity:
        data = self.data
        dictionaries = {"source": data.tokenizer.pieces, "target": data.classes}
        fingerprint = data.compute_fingerprint()
        return DataIdentity([data.directory], dictionaries, fingerprint, r"\.(bin|idx|labels)")

    @override
    def get_embedding_site(self, model: Any, input_name: str) -> Site:
        return Site(model.get_word_embedding(), pad_id=self.data.tokenizer.pad_id)

    @override
    def build_objective(
        self, model: Any, criterion: Any, consistency: ConsistencyLoss | None
    ) -> Objective | None:
        if consistency is None:
            return None
        return Objective(partial(criterion.compute_consistency_loss, consistency))

"""The translation task, `--task translation_perturb`."""

import logging
from collections.abc import Iterable
from functools import cached_property, partial
from pathlib import Path
from typing import Any, override

from fairseq.models.lstm import LSTMEncoder
from fairseq.sequence_generator import SequenceGenerator
from fairseq.tasks import register_task
from fairseq.tasks.translation import TranslationTask
from fairseq.utils import resolve_max_positions
from torch import Tensor, nn

from fairseq_cwr.corpus.databin import DataBin
from fairseq_cwr.embedding import ConsistencyLoss, Site
from fairseq_cwr.errors import InputError
from fairseq_cwr.patches.identity import DataIdentity, describe_translation_data
from fairseq_cwr.patches.plugin import TRANSLATION_TASK
from fairseq_cwr.tasks.base import PerturbingTask
from fairseq_cwr.tasks.criteria import (
    ConsistencyCriterion,
    FusedProjectionCriterion,
)
from fairseq_cwr.tasks.datasets import DECODER_INPUT, SOURCE, LengthCheckedDataset, Sample
from fairseq_cwr.tasks.dropout import replace_dropout_modules
from fairseq_cwr.tasks.generation import generate_hypotheses
from fairseq_cwr.tasks.packing.checks import (
    validate_packed_model,
)
from fairseq_cwr.tasks.packing.packed_dataset import PackedDataset
from fairseq_cwr.tasks.pair_dataset import PairDataset
from fairseq_cwr.tasks.schedule import UNSCHEDULED_EPOCH
from fairseq_cwr.tasks.segmentation import read_sentences
from fairseq_cwr.tasks.step import Objective
from fairseq_cwr.tasks.translation_config import (
    TranslationPerturbConfig,
    validate_translation_config,
)
from fairseq_cwr.tokens import Vocabulary
from fairseq_cwr.tokens.ragged import Ints, Ragged

logger = logging.getLogger(__name__)


@register_task(TRANSLATION_TASK, dataclass=TranslationPerturbConfig)
class TranslationPerturbTask(PerturbingTask, TranslationTask):
    """Translation with noise on the training input. It uses fairseq's models unchanged."""

    #: Enables the raw-text patches even for data that `fairseq-cwr prepare` did not write.
    decodes_unrecorded_data = True
    is_translation = True
    _pair_dataset: PairDataset | None = None
    _is_bidirectional = True
    #: The limits of the task and of the model, which a Hydra config sets separately.
    _max_positions: tuple[int, int] | None = None

    @classmethod
    @override
    def validate_config(cls, cfg: Any) -> None:
        super().validate_config(cfg)
        validate_translation_config(cfg)

    @classmethod
    @override
    def setup_task(cls, cfg: TranslationPerturbConfig, **kwargs: Any) -> Any:
        if not cfg.data:
            raise InputError("The `data` argument is missing: pass the data-bin directory.")
        data_bin = DataBin(cfg.data, cfg.source_lang, cfg.target_lang)
        cfg.source_lang, cfg.target_lang = data_bin.source, data_bin.target
        task = super().setup_task(cfg, **kwargs)
        task.data_bin = data_bin
        return task

    @cached_property
    def data_bin(self) -> DataBin:
        """The data directories. `setup_task` sets this; a directly constructed task loads it."""
        return DataBin(self.cfg.data, self.cfg.source_lang, self.cfg.target_lang)

    @override
    def load_dataset(
        self, split: str, epoch: int = 1, combine: bool = False, **kwargs: Any
    ) -> None:
        # fairseq-generate and fairseq-validate pass task_cfg; the trainer does not.
        for_evaluation = "task_cfg" in kwargs
        if split == self.cfg.train_subset and not for_evaluation:
            # Fail now on an incomplete shard: fairseq would detect it only in that shard's epoch.
            for language in self.data_bin.pieces:
                self.data_bin.find_prefixes(split, language)
        try:
            super().load_dataset(split, epoch, combine, **kwargs)
        except (FileNotFoundError, AssertionError) as error:
            raise InputError(f"Cannot load {split} from {self.cfg.data}: {error}.") from error
        self.add_dataset(split, self.datasets[split], for_evaluation)

    @override
    def build_dataset_for_inference(self, *args: Any, **kwargs: Any) -> LengthCheckedDataset:
        return LengthCheckedDataset(super().build_dataset_for_inference(*args, **kwargs))

    @override
    def inference_step(
        self,
        generator: Any,
        models: Any,
        sample: Sample,
        prefix_tokens: Tensor | None = None,
        constraints: Tensor | None = None,
    ) -> Any:
        """Generate with a per-sentence output limit, and warn about truncated translations."""
        if not isinstance(generator, SequenceGenerator):
            return super().inference_step(generator, models, sample, prefix_tokens, constraints)
        hypotheses = generate_hypotheses(
            generator, models, sample, prefix_tokens=prefix_tokens, constraints=constraints
        )
        if truncated_count := sum(best["is_truncated"] for best, *_ in hypotheses):
            logger.warning(
                "%d translations were truncated at the maximum output length", truncated_count
            )
        return hypotheses

    @override
    def build_vocabulary(self, input_name: str) -> Vocabulary:
        protected_pieces = self.cfg.perturb_protect.split()
        return self.data_bin.build_vocabulary(
            self._get_language(input_name), self.cfg.perturb_subwords, protected_pieces
        )

    @override
    def read_training_corpus(self, input_name: str) -> Iterable[Ints]:
        language = self._get_language(input_name)
        return self.data_bin.iter_token_arrays(self.cfg.train_subset, language)

    @override
    def read_source_sentences(self, dataset: Any) -> Ragged:
        if isinstance(dataset, PairDataset):
            return dataset.source
        return read_sentences(dataset.src, len(self.source_dictionary))

    @override
    def find_subword_model(self, input_name: str, convention: str) -> Path | None:
        return self.data_bin.find_subword_model(self._get_language(input_name), convention)

    @override
    def describe_data(self) -> DataIdentity:
        return describe_translation_data(self)

    @override
    def get_embedding_site(self, model: nn.Module, input_name: str) -> Site:
        module_name = "encoder" if input_name == SOURCE else "decoder"
        module = getattr(model, module_name, None)
        embedding = getattr(module, "embed_tokens", None)
        if embedding is None:
            raise InputError(
                f"Noise on embeddings needs a model with {module_name}.embed_tokens, which "
                f"{type(model).__name__} lacks. Use a --perturb-method that replaces tokens."
            )
        return Site(embedding, module, self.source_dictionary.pad())

    @override
    def get_trainer_class(self) -> type:
        if not self.cfg.packed:
            return super().get_trainer_class()
        from fairseq_cwr.tasks.packing.packed_trainer import PackedTrainer

        return PackedTrainer

    @override
    def wrap_training_dataset(self, dataset: Any) -> LengthCheckedDataset:
        cfg, settings = self.cfg, self.settings
        if not (cfg.packed or cfg.bidirectional_updates or settings.samples_target):
            return super().wrap_training_dataset(dataset)
        if cfg.bidirectional_updates and self.source_dictionary != self.target_dictionary:
            raise InputError(
                "--bidirectional-updates needs one dictionary for both languages, but those of "
                f"{cfg.data} differ. Prepare the data with a joint vocabulary."
            )
        pairs = self._pair_dataset = PairDataset(dataset, bool(cfg.bidirectional_updates))
        if settings.samples_target:
            pairs.target_segmentation = self.build_segmentation(DECODER_INPUT, pairs.target)
        wrapped = super().wrap_training_dataset(pairs)
        if cfg.packed:
            plan = settings.build_plan(UNSCHEDULED_EPOCH)
            has_first_view = settings.values.consistency_weight > 0 or plan.pass_count > plan.copies
            view_counts = int(has_first_view), plan.copies
            wrapped = PackedDataset(
                wrapped,
                cfg.max_tokens,
                self._max_positions or self.max_positions(),
                view_counts,
                cfg.seed,
            )
        self.set_bidirectional(self._is_bidirectional)
        return wrapped

    def set_bidirectional(self, is_bidirectional: bool) -> None:
        """Include or exclude the reversed pairs of --bidirectional-updates, from the next epoch."""
        self._is_bidirectional = is_bidirectional
        if self._pair_dataset is not None:
            self._pair_dataset.is_bidirectional = is_bidirectional

    @override
    def get_corpus_names(self, input_name: str) -> list[str]:
        other_name = DECODER_INPUT if input_name == SOURCE else SOURCE
        return [input_name, other_name] if self.cfg.bidirectional_updates else [input_name]

    @override
    def begin_training(self, model: nn.Module, criterion: Any) -> None:
        if self.cfg.packed:
            validate_packed_model(model)
            model_limits = model.max_positions()  # type: ignore[operator]
            self._max_positions = resolve_max_positions(self.max_positions(), model_limits)
        super().begin_training(model, criterion)
        if self._is_fast_cpu(model):
            replace_dropout_modules(model)
        encoder = getattr(model, "encoder", None)
        is_unsorted = self.settings.chain.segmentation.adds_noise or self.cfg.bidirectional_updates
        if is_unsorted and isinstance(encoder, LSTMEncoder):
            # By default it needs rows in order of decreasing length.
            encoder.forward = partial(encoder.forward, enforce_sorted=False)

    @override
    def build_objective(
        self, model: nn.Module, criterion: Any, consistency: ConsistencyLoss | None
    ) -> Objective | None:
        if self._is_fast_cpu(model):
            return Objective(
                FusedProjectionCriterion(criterion, consistency, model),
                is_paired=consistency is not None,
                model_options={"features_only": True},
            )
        return Objective(ConsistencyCriterion(criterion, consistency)) if consistency else None

    def _is_fast_cpu(self, model: nn.Module) -> bool:
        return bool(self.cfg.fast_cpu) and next(model.parameters()).is_cpu

    def _get_language(self, input_name: str) -> str:
        return self.data_bin.source if input_name == SOURCE else self.data_bin.target

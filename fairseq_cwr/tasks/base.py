"""The base class of both tasks: it adds noise to training batches and runs the training step."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, override

from fairseq.data import FairseqDataset
from fairseq.tasks import FairseqTask
from torch import nn

from fairseq_cwr.embedding import ConsistencyLoss, Site
from fairseq_cwr.errors import InputError
from fairseq_cwr.flag_names import format_flags
from fairseq_cwr.patches.identity import DataIdentity
from fairseq_cwr.tasks.config import NoiseSettings, get_explicit_flags
from fairseq_cwr.tasks.datasets import DECODER_INPUT, SOURCE, LengthCheckedDataset, Sample
from fairseq_cwr.tasks.noisy_dataset import NoisyDataset, TokenNoise
from fairseq_cwr.tasks.schedule import UNSCHEDULED_EPOCH
from fairseq_cwr.tasks.segmentation import SampledSegmentation
from fairseq_cwr.tasks.step import CriterionOutput, Objective, TrainingStep, log_step_metrics
from fairseq_cwr.tokens import Perturber, Vocabulary
from fairseq_cwr.tokens.ragged import Ints, Ragged

logger = logging.getLogger(__name__)


class PerturbingTask(FairseqTask):
    """A fairseq task that applies noise to its training split.

    A subclass implements the first seven methods, in which `input_name` is a key of `net_input`,
    and passes each dataset that it loads to `add_dataset`.
    """

    #: Selects the methods' default rates.
    is_translation = False

    def build_vocabulary(self, input_name: str) -> Vocabulary:
        """Return the vocabulary of the input `input_name`."""
        raise NotImplementedError

    def read_training_corpus(self, input_name: str) -> Iterable[Ints]:
        """Return the token ids of `input_name` in the training split, over all shards."""
        raise NotImplementedError

    def read_source_sentences(self, dataset: Any) -> Ragged:
        """Return the source sentences of a training `dataset`."""
        raise NotImplementedError

    def find_subword_model(self, input_name: str, convention: str) -> Path | None:
        """Return the model of `convention` that segmented `input_name`, if the data stores one."""
        raise NotImplementedError

    def describe_data(self) -> DataIdentity:
        """Return the identity of the data, which checkpoints record."""
        raise NotImplementedError

    def get_embedding_site(self, model: nn.Module, input_name: str) -> Site:
        """Return the site at which `model` embeds the input `input_name`."""
        raise NotImplementedError

    def build_objective(
        self, model: nn.Module, criterion: Any, consistency: ConsistencyLoss | None
    ) -> Objective | None:
        """Return the training objective, or None to use `criterion` unchanged."""
        raise NotImplementedError

    @classmethod
    def validate_config(cls, cfg: Any) -> None:
        """Raise `InputError` if fairseq's root config `cfg` combines flags that conflict."""
        NoiseSettings(cfg.task)

    @classmethod
    def validate_inference_args(cls, args: Any) -> None:
        """Raise `InputError` if `args`, parsed by a command that does not train, enable noise."""
        if explicit_flags := get_explicit_flags(args):
            raise InputError(
                f"Noise applies in training only, so `{format_flags(explicit_flags)}` has no "
                "effect here. Remove it."
            )

    def __init__(self, cfg: Any, *args: Any, **kwargs: Any) -> None:
        super().__init__(cfg, *args, **kwargs)
        self._training_step: TrainingStep | None = None
        self._epoch = UNSCHEDULED_EPOCH

    def get_trainer_class(self) -> type:
        """Return the subclass of fairseq's `Trainer` that trains this task."""
        # Not at the top, because fairseq.trainer is slow to import for inference.
        from fairseq_cwr.tasks.noise_trainer import NoiseTrainer

        return NoiseTrainer

    @cached_property
    def settings(self) -> NoiseSettings:
        """The noise settings. They are lazy, so inference never validates a checkpoint's flags."""
        return NoiseSettings(self.cfg, self.is_translation)

    def keep_recorded_rates(self, recorded_noise: Mapping[str, Any]) -> None:
        """Keep each rate at which a resumed run started, if it was the default and has changed."""
        for key, method in self.settings.default_rate_methods.items():
            if recorded_noise.get(key) == method.default_rate != vars(self.settings.values)[key]:
                logger.info("keeping the run's %s", format_flags({key: method.default_rate}))
                setattr(self.cfg, key, method.default_rate)
        del self.settings

    def add_dataset(self, split: str, dataset: FairseqDataset, for_evaluation: bool) -> None:
        """Register `dataset` as `split`, with noise if the trainer loads it for training."""
        clean_dataset = LengthCheckedDataset(dataset)
        self.datasets[split] = self.datasets[self.get_clean_split_name(split)] = clean_dataset
        if split == self.cfg.train_subset and not for_evaluation:
            self.datasets[split] = self.wrap_training_dataset(dataset)

    def get_clean_split_name(self, split: str) -> str:
        """Return the key in `datasets` of `split` without noise.

        The training split has a second entry, so validating on it does not share the training
        iterator.
        """
        return f"{split} (clean)" if split == self.cfg.train_subset else split

    @override
    def get_batch_iterator(self, dataset: FairseqDataset, *args: Any, **kwargs: Any) -> Any:
        """Return fairseq's iterator, without persistent workers if it is used for one epoch."""
        iterator = super().get_batch_iterator(dataset, *args, **kwargs)
        if self.dataset_to_epoch_iter.get(dataset) is not iterator:
            # A reference cycle would keep the workers alive, each holding its epoch's data.
            iterator.persistent_workers = iterator.reuse_dataloader = False
        return iterator

    @override
    def filter_indices_by_size(
        self,
        indices: Ints,
        dataset: FairseqDataset,
        max_positions: Any = None,
        ignore_invalid_inputs: bool = False,
    ) -> Any:
        """Return the `indices` within `max_positions`.

        Raise `InputError` if none remain, or if any is removed without `ignore_invalid_inputs`.
        """
        kept_indices, skipped_indices = dataset.filter_indices_by_size(indices, max_positions)
        if not len(skipped_indices):
            return kept_indices
        if not (ignore_invalid_inputs and len(kept_indices)):
            raise InputError(
                f"{len(skipped_indices)} of {len(indices)} sentences, first line "
                f"{min(skipped_indices) + 1}, exceed the limit of {max_positions} tokens: raise "
                "--max-tokens, --max-source-positions and --max-target-positions, or add "
                "--truncate-source or --skip-invalid-size-inputs-valid-test."
            )
        # fairseq's own warning. Calling the base method for it would filter the split again.
        logger.warning(
            "%s samples have invalid sizes and will be skipped, max_positions=%s, "
            "first few sample ids=%s",
            f"{len(skipped_indices):,}",
            max_positions,
            skipped_indices[:10],
        )
        return kept_indices

    def begin_training(self, model: nn.Module, criterion: Any) -> None:
        """Raise `InputError` before the first batch for an incompatible model or criterion."""
        self._build_training_step(model, criterion)
        logger.info("noise: %s", format_flags(self.settings.to_record()))

    @override
    def begin_epoch(self, epoch: int, model: nn.Module) -> None:
        """Discard the training step, so that the next one follows the schedules."""
        self._epoch, self._training_step = epoch, None

    @override
    def train_step(
        self,
        sample: Sample,
        model: nn.Module,
        criterion: Any,
        optimizer: Any,
        update_num: int,
        ignore_grad: bool = False,
    ) -> CriterionOutput:
        if self._training_step is None:
            self._training_step = self._build_training_step(model, criterion)
        model.train()
        model.set_num_updates(update_num)  # type: ignore[operator]
        return self._training_step(sample, model, criterion, optimizer, ignore_grad)

    @override
    def reduce_metrics(self, logging_outputs: Sequence[Mapping[str, Any]], criterion: Any) -> None:
        super().reduce_metrics(logging_outputs, criterion)
        log_step_metrics(logging_outputs)

    def wrap_training_dataset(self, dataset: FairseqDataset) -> LengthCheckedDataset:
        """Return `dataset` with the token noise of training."""
        settings, chain = self.settings, self.settings.chain
        if not chain.methods:
            return LengthCheckedDataset(dataset)
        segmentation = None
        if chain.segmentation.adds_noise:
            segmentation = self.build_segmentation(SOURCE, self.read_source_sentences(dataset))
        noise = TokenNoise(
            self.build_vocabulary(SOURCE),
            segmentation,
            self._perturbers,
            chain.selection.zeroes_tokens,
            settings.noise_schedule,
            settings.values.perturb_both_views,
        )
        return NoisyDataset(dataset, noise)

    def build_segmentation(self, input_name: str, sentences: Ragged) -> SampledSegmentation:
        """Return the sampler of the segmentation of `sentences`, the text of `input_name`."""
        method, values = self.settings.chain.segmentation, vars(self.settings.values)
        stored_path = self.find_subword_model(input_name, str(method.convention))
        if not (model_path := values[str(method.model_key)] or stored_path):
            raise InputError(method.describe_missing_model())
        vocabulary = self.build_vocabulary(input_name)
        rate = values[str(method.rate_key if input_name == SOURCE else method.target_rate_key)]
        options = method.select_extra_arguments(values)
        corpus = sentences.values, sentences.lengths
        resegmenter = method.load_class()(
            Path(model_path), vocabulary, *corpus, rate, self.cfg.seed, **options
        )
        return SampledSegmentation(resegmenter, len(vocabulary), self.settings.noise_schedule)

    def get_corpus_names(self, input_name: str) -> list[str]:
        """Return, for each direction of training, the input whose text `input_name` receives."""
        return [input_name]

    def _build_training_step(self, model: nn.Module, criterion: Any) -> TrainingStep:
        settings = self.settings
        noisy_inputs = []
        if settings.perturbs_embeddings:
            noisy_inputs = [SOURCE, DECODER_INPUT] if self.cfg.embed_noise_target else [SOURCE]
        zeroed_inputs = self._selection_rates if settings.chain.selection.zeroes_tokens else []
        for input_name in *noisy_inputs, *zeroed_inputs:
            self.get_embedding_site(model, input_name)
        objective = self.build_objective(model, criterion, settings.build_consistency(self._epoch))
        plan = settings.build_plan(self._epoch)
        return TrainingStep(plan, self.get_embedding_site, noisy_inputs, objective)

    @property
    def _selection_rates(self) -> dict[str, float]:
        """The selection rate of each input whose rate is not 0."""
        values = self.settings.values
        rates = {SOURCE: values.perturb_rate, DECODER_INPUT: values.perturb_target_rate}
        selects_tokens = self.settings.chain.selection.selects_tokens
        return {input_name: rate for input_name, rate in rates.items() if rate and selects_tokens}

    @cached_property
    def _perturbers(self) -> dict[str, list[Perturber]]:
        """The perturbers of each input. Cached, because they are built from all shards."""
        return {
            input_name: [
                Perturber(
                    self.settings.chain.selection.perturber_method,
                    self.build_vocabulary(corpus_name),
                    self.read_training_corpus(corpus_name),
                    rate,
                    self.cfg.seed,
                    candidates=self.settings.values.perturb_candidates,
                    side="source" if input_name == SOURCE else "target",
                )
                for corpus_name in self.get_corpus_names(input_name)
            ]
            for input_name, rate in self._selection_rates.items()
        }

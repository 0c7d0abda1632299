"""fairseq's trainer with the packed update in place of its own."""

import logging
import math
from collections import deque
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple, cast, override

import torch
from fairseq.logging import metrics
from torch import Tensor

from fairseq_cwr.embedding import EmbeddingNoise
from fairseq_cwr.embedding.fused_loss import LossWeights
from fairseq_cwr.packed.layout import PackedBatch
from fairseq_cwr.packed.runtime import Compiler, GraphedStep, has_bfloat16, retain_freed_memory
from fairseq_cwr.packed.transformer import Kernels, PackedObjective, PackedTransformer
from fairseq_cwr.packed.view_noise import ViewNoise
from fairseq_cwr.tasks.datasets import Sample
from fairseq_cwr.tasks.noise_trainer import NoiseTrainer
from fairseq_cwr.tasks.packing.flat_optimizer import FlatOptimizer, build_flat_optimizer
from fairseq_cwr.tasks.step import LoggingOutput, get_change_counts

logger = logging.getLogger(__name__)


class _PendingLog(NamedTuple):
    """The log of an update that the device may still be running."""

    counts: LoggingOutput
    #: The loss terms and the gradient norm. They are valid once `event`, if any, has completed.
    values: Tensor
    event: torch.cuda.Event | None


class PackedTrainer(NoiseTrainer):
    """Trains on the batches of a `PackedDataset`. Validation and checkpoints are fairseq's.

    With one rank, an update does not wait for the device. Its log is recorded once it is available,
    and at the latest before fairseq reads the meters or saves the model.

    A non-finite gradient can therefore stop the run a few updates late, but is never saved.
    --report-accuracy applies to validation only.
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        retain_freed_memory()
        self._compiler = Compiler(not self.cfg.task.packed_no_compile)
        self._compiled_kernels = Kernels.from_compiler(self._compiler)
        self._pending_logs: deque[_PendingLog] = deque()
        #: The gradient step for batches of the standard shape (True) and for the others (False).
        self._steps: dict[bool, Callable[[PackedBatch], Tensor]] = {}
        self._noise_factor: float | None = None
        self._divergence_weight = torch.zeros((), device=self.device)

    @cached_property
    def _transformer(self) -> PackedTransformer:
        """Built on first use, when the checkpoint has been loaded."""
        precision = self.cfg.task.packed_precision
        is_bfloat16 = has_bfloat16(self.device) if precision == "auto" else precision == "bf16"
        dtype = torch.bfloat16 if is_bfloat16 else torch.float32
        shape = self.task.dataset(self.cfg.dataset.train_subset).row_shape
        logger.info("packed: %d rows of %d source and %d target tokens, in %s", *shape, dtype)
        return PackedTransformer(self.get_model(), dtype)

    @cached_property
    def _flat_optimizer(self) -> FlatOptimizer:
        parameters, max_norm = self._transformer.parameters, self.cfg.optimization.clip_norm
        return build_flat_optimizer(self.optimizer, parameters, max_norm, self._compiler)

    @override
    def get_train_iterator(self, *args: Any, **kwargs: Any) -> Any:
        self._iterator = super().get_train_iterator(*args, **kwargs)
        # Collating a packed batch costs less than starting a worker in each epoch.
        self._iterator.num_workers = self._iterator.buffer_size = 0
        return self._iterator

    @override
    def begin_epoch(self, epoch: int) -> None:
        """Apply the epoch's schedules. A CUDA graph is captured again only if the noise changes."""
        super().begin_epoch(epoch)
        settings = self.task.settings
        if consistency := settings.build_consistency(epoch):
            self._divergence_weight.fill_(consistency.weight)
        has_noise = settings.embedding_method.adds_noise
        noise_factor = settings.noise_schedule.get_factor(epoch) if has_noise else 0
        if noise_factor != self._noise_factor:
            self._noise_factor, objective = noise_factor, self._build_objective(epoch)
            self._steps = {
                True: self._build_step(objective, self._compiled_kernels),
                False: self._build_step(objective, Kernels()),
            }

    @override
    def train_step(self, samples: Sequence[Sample], raise_oom: bool = False) -> LoggingOutput:
        """Make one update from the batches `samples`. Unlike fairseq's, it returns no values."""
        with metrics.aggregate("train"):
            metrics.log_start_time("train_wall", priority=800, round=0)
            self._set_seed()
            # An empty batch stands for none, on a rank that has run out of batches.
            batches = [sample for sample in samples if sample]
            terms = torch.zeros(4, device=self.device)
            for batch in batches:
                terms += self._steps[batch["is_standard"]](batch["packed"])
            counts = self._count_tokens(batches)
            if self.data_parallel_world_size > 1:
                terms, counts = self._reduce_over_ranks(terms, counts)
            norm = self._flat_optimizer.step(1 / counts["sample_size"])
            self.set_num_updates(self.get_num_updates() + 1)
            self.update_average()
            self._queue_log(counts, torch.cat([terms, norm[None]]))
            self._record_logs(wait=self._is_log_due())
            metrics.log_stop_time("train_wall")
        return {}

    @override
    def begin_valid_epoch(self, epoch: int) -> None:
        self._flush_logs()
        super().begin_valid_epoch(epoch)

    @override
    def state_dict(self) -> dict[str, Any]:
        self._flush_logs()
        return super().state_dict()

    def _build_objective(self, epoch: int) -> PackedObjective:
        settings, model = self.task.settings, self.get_model()
        consistency, plan = settings.build_consistency(epoch), settings.build_plan(epoch)
        view_weights = (1 / plan.pass_count,) * plan.pass_count
        loss_weights = LossWeights.from_label_smoothing(
            consistency.view_weights if consistency else view_weights,
            self._divergence_weight if consistency else None,
            getattr(self.get_criterion(), "eps", 0),
            model.decoder.output_projection.out_features,
        )
        if plan.noise is None:
            return PackedObjective(loss_weights)
        noise = ViewNoise(cast(EmbeddingNoise, plan.noise), plan.clean_pass_count, plan.chained)
        target_noise = noise if settings.values.embed_noise_target else None
        return PackedObjective(loss_weights, noise, target_noise)

    def _build_step(
        self, objective: PackedObjective, kernels: Kernels
    ) -> Callable[[PackedBatch], Tensor]:
        step = partial(self._transformer.accumulate_gradient, objective=objective, kernels=kernels)
        # Capturing beside NCCL's threads is untested, so several ranks need the flag.
        is_default = self.data_parallel_world_size == 1 and not self.cfg.task.packed_no_compile
        if self.cuda and (is_default or self.cfg.task.packed_cuda_graph):
            return GraphedStep(step, self._transformer.parameters.gradient)
        return lambda batch: step(batch.to(self.device))

    def _count_tokens(self, batches: Sequence[Sample]) -> LoggingOutput:
        counts = get_change_counts({}) | {"ntokens": 0, "nsentences": 0}
        for batch in batches:
            batch_counts = batch | get_change_counts(batch)
            counts = {key: count + batch_counts[key] for key, count in counts.items()}
        size_key = "nsentences" if self.get_criterion().sentence_avg else "ntokens"
        return counts | {"sample_size": counts[size_key]}

    def _reduce_over_ranks(
        self, terms: Tensor, counts: LoggingOutput
    ) -> tuple[Tensor, LoggingOutput]:
        """Sum the gradient, `terms` and `counts` over the ranks, and agree on the training time."""
        group, time = self.data_parallel_process_group, self._local_cumulative_training_time()
        torch.distributed.all_reduce(self._transformer.parameters.gradient, group=group)
        host_values = torch.tensor(
            [time, *counts.values()], dtype=torch.float64, device=self.device
        )
        totals = torch.cat([terms, host_values])
        torch.distributed.all_reduce(totals, group=group)
        total_time, *total_counts = totals[len(terms) :].tolist()
        self._cumulative_training_time = total_time / self.data_parallel_world_size
        return totals[: len(terms)].float(), dict(zip(counts, total_counts, strict=True))

    def _queue_log(self, counts: LoggingOutput, values: Tensor) -> None:
        values = values.to("cpu", non_blocking=True)
        event = torch.cuda.current_stream().record_event() if self.cuda else None
        self._pending_logs.append(_PendingLog(counts, values, event))

    def _is_log_due(self) -> bool:
        update_count = self.get_num_updates()
        return bool(
            update_count % self.cfg.common.log_interval == 0
            or update_count == self.cfg.optimization.max_update
            or self._iterator.end_of_epoch()
        )

    def _flush_logs(self) -> None:
        with metrics.aggregate("train"), metrics.aggregate("train_inner"):
            self._record_logs(wait=True)

    def _record_logs(self, wait: bool) -> None:
        """Pass the completed updates' logs to fairseq's meters, or with `wait` all of them."""
        while self._pending_logs:
            counts, values, event = self._pending_logs[0]
            if event is not None and not event.query():
                if not wait:
                    return
                event.synchronize()
            self._pending_logs.popleft()
            _, loss, nll_loss, divergence, norm = values.tolist()
            if not math.isfinite(norm):
                update = self.get_num_updates() - len(self._pending_logs)
                raise FloatingPointError(
                    f"The gradient norm of update {update} is {norm}: lower --lr."
                )
            logging_output = counts | {"loss": loss, "nll_loss": nll_loss}
            if self.task.settings.values.consistency_weight:
                logging_output["divergence"] = divergence
            self._reduce_and_log_stats([logging_output], counts["sample_size"], values[-1].clone())

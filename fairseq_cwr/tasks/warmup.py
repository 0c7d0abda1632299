"""The warning that a run will end before its learning rate has warmed up."""

import logging
import math
from typing import Any

logger = logging.getLogger(__name__)


def warn_if_run_ends_in_warmup(cfg: Any, iterator: Any, update_count: int) -> None:
    """Log a warning if --max-update or --max-epoch ends the run within --warmup-updates.

    Args:
        cfg: fairseq's root config.
        iterator: The training iterator, after its current epoch has started.
        update_count: The number of updates so far.
    """
    warmup_count = getattr(cfg.lr_scheduler, "warmup_updates", 0) or 0
    limits = {
        f"--max-update {cfg.optimization.max_update}": cfg.optimization.max_update or math.inf
    }
    if max_epoch := cfg.optimization.max_epoch:
        limits[f"--max-epoch {max_epoch}"] = _estimate_final_update(
            cfg, iterator, update_count, warmup_count
        )
    flag, final_update = min(limits.items(), key=lambda item: item[1])
    if final_update <= warmup_count:
        logger.warning(
            "%s ends this run after about %d updates, within --warmup-updates %d, so the model "
            "will be undertrained. Train for longer, or lower --warmup-updates to about a tenth "
            "of the run.",
            *(flag, final_update, warmup_count),
        )


def _estimate_final_update(cfg: Any, iterator: Any, update_count: int, max_count: int) -> int:
    """Return the update count at --max-epoch, or any count above `max_count` if it is larger."""
    bidirectional_count = getattr(cfg.task, "bidirectional_updates", 0)
    frequencies = cfg.optimization.update_freq
    forward_batch_count = len(iterator) / (2 if update_count < bidirectional_count else 1)
    consumed_count = iterator.iterations_in_epoch
    for epoch in range(iterator.epoch, cfg.optimization.max_epoch + 1):
        is_bidirectional = update_count < bidirectional_count
        batch_count = forward_batch_count * (2 if is_bidirectional else 1) - consumed_count
        update_count += math.ceil(batch_count / frequencies[min(epoch, len(frequencies)) - 1])
        if is_bidirectional:
            update_count = min(update_count, bidirectional_count)
        if update_count > max_count:
            break
        consumed_count = 0
    return update_count

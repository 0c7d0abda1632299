"""fairseq's beam search with a maximum output length that depends on each source's length."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from fairseq import utils
from torch import Tensor, nn

from fairseq_cwr.tasks.datasets import SOURCE, Sample
from fairseq_cwr.tokens.ragged import Ints

#: For each sentence, its hypotheses, best first.
Hypotheses = list[list[Sample]]

#: fairseq's default --max-len-b.
_DEFAULT_OUTPUT_LIMIT = 200


def group_by_output_limit(source_lengths: Ints) -> Iterator[tuple[int, Ints]]:
    """Yield each output limit in ascending order, with the indices of the sentences that have it.

    fairseq's default limit is 200 tokens for any source length. Here it is 200 times
    ceil(source length / 100), which does not depend on the rest of the batch.
    """
    limits = np.ceil(source_lengths / (_DEFAULT_OUTPUT_LIMIT / 2)).astype(np.int64)
    limits *= _DEFAULT_OUTPUT_LIMIT
    for limit in np.unique(limits).tolist():
        yield limit, np.flatnonzero(limits == limit)


@torch.no_grad()
def generate_hypotheses(
    generator: Any, models: Sequence[nn.Module], sample: Sample, **row_options: Tensor | None
) -> Hypotheses:
    """Run `generator.generate`, and add the key "is_truncated" to each best hypothesis.

    The limits of `group_by_output_limit` apply unless --max-len-a or --max-len-b is set.
    `row_options` are keyword arguments of `generator.generate` with one row per sentence.
    """
    if (generator.max_len_a, generator.max_len_b) != (0, _DEFAULT_OUTPUT_LIMIT):
        return _generate_batch(generator, models, sample, row_options)
    source_lengths = sample["net_input"]["src_lengths"].cpu().numpy()
    hypotheses_by_row: dict[int, list[Sample]] = {}
    try:
        for limit, rows in group_by_output_limit(source_lengths):
            generator.max_len_b = limit
            group = {key: sample.get(key) for key in ("id", "net_input", "target")}
            group, options = utils.apply_to_sample(
                lambda tensor, rows=rows: tensor[rows], (group, row_options)
            )
            # fairseq's LSTM fails on columns that contain only padding.
            tokens = group["net_input"][SOURCE]
            group["net_input"][SOURCE] = tokens[:, tokens.ne(generator.pad).any(0)]
            hypotheses = _generate_batch(generator, models, group, options)
            hypotheses_by_row.update(zip(rows.tolist(), hypotheses, strict=True))
    finally:
        generator.max_len_b = _DEFAULT_OUTPUT_LIMIT
    return [hypotheses_by_row[row] for row in range(len(source_lengths))]


def _generate_batch(
    generator: Any, models: Sequence[nn.Module], sample: Sample, options: dict[str, Any]
) -> Hypotheses:
    hypotheses: Hypotheses = generator.generate(models, sample, **options)
    source_length = sample["net_input"][SOURCE].size(1)
    limit = int(generator.max_len_a * source_length + generator.max_len_b)
    for best, *_ in hypotheses:
        best["is_truncated"] = len(best["tokens"]) > min(limit, generator.max_len - 1)
    return hypotheses

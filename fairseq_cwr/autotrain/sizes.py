"""The table from which `train` chooses the vocabulary, the model and the length of training.

The large model's settings at 3,000 and 40,000 pairs are those of configs/recommended_*.yaml. The
small model's shape is that of configs/multi30k_de_en.yaml. docs/benchmarks.md has the scores of
the first three rows. The other values are extrapolated. benchmarks/train_search.py scores new ones.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple


class ModelSize(NamedTuple):
    """The shape of a Transformer, and the optimisation that suits it."""

    width: int
    feed_forward_width: int
    #: In the encoder, and in the decoder.
    layer_count: int
    head_count: int
    learning_rate: float
    #: The warm-up is also at most a tenth of the run.
    max_warmup_updates: int


class Training(NamedTuple):
    """A model, and the settings that depend on both it and the corpus."""

    model: ModelSize
    dropout: float
    update_count: int
    #: Shortens the run on a corpus that is small for its row. A pass covers one direction.
    max_pass_count: int
    weight_decay: float = 0


class SizeRow(NamedTuple):
    """The settings for a corpus of at least `min_pair_count` pairs."""

    min_pair_count: int
    vocab_size: int
    max_tokens: int
    small: Training
    large: Training
    #: Replaces `large` as the default.
    preferred: Training | None = None

    def get_training(self, size: str) -> Training:
        """Return the settings of `size`, which is one of `SIZE_NAMES`."""
        return self.small if size == "small" else self.large


#: The values of --size.
SIZE_NAMES = ("small", "large")
SMALL_MODEL = ModelSize(128, 256, 2, 4, 0.005, 300)
LARGE_MODEL = ModelSize(256, 1024, 3, 4, 0.002, 500)
#: If a time limit allows less of the default run than this, `small` replaces it.
MIN_DEFAULT_RUN_FRACTION = 0.5

_build_small = partial(Training, SMALL_MODEL, max_pass_count=64)
_build_large = partial(Training, LARGE_MODEL, max_pass_count=140)

_SMALL_CORPUS_ROW = SizeRow(1500, 4000, 1024, _build_small(0.15, 4000), _build_large(0.3, 6000))

SIZE_TABLE: Sequence[SizeRow] = (
    _SMALL_CORPUS_ROW._replace(
        min_pair_count=0, preferred=_build_small(0.3, 6000, max_pass_count=140, weight_decay=0.2)
    ),
    _SMALL_CORPUS_ROW,
    SizeRow(3000, 4000, 2048, _build_small(0.15, 5600), _build_large(0.3, 10_000)),
    SizeRow(40_000, 8000, 2048, _build_small(0.1, 16_000), _build_large(0.2, 16_000)),
    SizeRow(100_000, 8000, 4096, _build_small(0.1, 20_000), _build_large(0.1, 20_000)),
    SizeRow(500_000, 8000, 4096, _build_small(0.1, 40_000), _build_large(0.1, 40_000)),
)

#: A run with fewer updates than this uses `SMALL_BATCH_TOKENS`.
SHORT_RUN_UPDATES = 2000
SMALL_BATCH_TOKENS = 1024
#: If a time limit allows fewer passes with the recipe, the run has one view and one direction.
MIN_RECIPE_PASSES = 24
SHORT_RUN_DROPOUT = 0.1
#: For --init.
FINE_TUNING_LEARNING_RATE = 0.001
#: For --init, and for the model that continues from the reverse model of --monolingual.
FINE_TUNING_PASS_FRACTION = 0.5


def get_size_row(pair_count: int) -> SizeRow:
    """Return the row of `SIZE_TABLE` for a corpus of `pair_count` pairs."""
    return [row for row in SIZE_TABLE if row.min_pair_count <= pair_count][-1]

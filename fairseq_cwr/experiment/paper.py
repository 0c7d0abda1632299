"""Record the translation setup of Hiraoka et al. (2022), and their Tables 3 and 4."""

from typing import NamedTuple

#: The paper's methods, in the order of its tables.
METHODS = ("none", "sr", "wd", "utr", "lm", "wr", "wr-l", "cwr", "cwr-l")
PREPARE_FLAGS = "--vocab-size 36000"
#: fairseq's IWSLT settings, for the paper's 50 epochs.
FLAGS = (
    "--arch transformer_iwslt_de_en --share-decoder-input-output-embed "
    "--optimizer adam --adam-betas '(0.9, 0.98)' --lr 5e-4 --lr-scheduler inverse_sqrt "
    "--warmup-updates 4000 --dropout 0.3 --weight-decay 0.0001 --max-tokens 4096 "
    "--criterion label_smoothed_cross_entropy --label-smoothing 0.1 --max-epoch 50"
)

#: Table 3, in the order of `METHODS`.
_BLEU_SCORES = {
    "de-en": (33.92, 34.75, 34.81, 34.84, 34.46, 34.68, 34.91, 34.73, 34.90),
    "en-de": (28.02, 29.04, 28.91, 28.94, 28.67, 28.72, 28.83, 28.59, 28.95),
    "vi-en": (28.83, 29.29, 29.22, 29.35, 28.87, 29.37, 29.63, 29.33, 29.51),
    "en-vi": (30.39, 31.55, 31.32, 31.42, 31.52, 31.04, 31.29, 31.57, 31.69),
    "zh-en": (20.27, 21.19, 20.86, 20.95, 18.65, 20.86, 21.26, 21.36, 21.56),
    "en-zh": (14.50, 15.20, 15.17, 15.18, 14.70, 15.00, 15.21, 15.32, 15.35),
}
#: Table 4, in the order of `METHODS` without "none".
_RATES = {
    "de-en": (0.5, 0.2, 0.1, 0.1, 0.1, 0.1, 0.2, 0.4),
    "en-de": (0.5, 0.2, 0.2, 0.1, 0.1, 0.2, 0.1, 0.1),
    "vi-en": (0.5, 0.2, 0.2, 0.1, 0.2, 0.3, 0.2, 0.5),
    "en-vi": (0.5, 0.3, 0.2, 0.1, 0.2, 0.2, 0.2, 0.4),
    "zh-en": (0.5, 0.2, 0.1, 0.1, 0.1, 0.2, 0.3, 0.1),
    "en-zh": (0.4, 0.3, 0.3, 0.2, 0.2, 0.1, 0.4, 0.2),
}


class PublishedResult(NamedTuple):
    """A published test score, and the rate that achieved it."""

    bleu: float
    rate: float | None


#: Keyed by direction and method.
PUBLISHED = {
    (direction, method): PublishedResult(bleu, rate)
    for direction, scores in _BLEU_SCORES.items()
    for method, bleu, rate in zip(METHODS, scores, (None, *_RATES[direction]), strict=True)
}

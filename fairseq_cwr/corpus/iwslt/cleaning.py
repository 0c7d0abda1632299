"""Build each corpus's standard splits from its released files.

Titles and descriptions in `train.tags` count as sentences. After `tokenize_de_en_splits`, the De-En
test set is identical to that of fairseq's example, including `&amp; amp ;` for an ampersand. If
sacremoses and Moses filter any training pair differently, the validation sets differ from that pair
on. Vi-En stays tokenised as released, so its report has a warning.
"""

import html
import re
from collections.abc import Callable, Iterable, Mapping
from functools import cache
from pathlib import Path

from fairseq_cwr.corpus.parallel import Pair, ParallelSplits, read_pairs
from fairseq_cwr.corpus.pretokenize import load_pretokenizer, normalize_whitespace
from fairseq_cwr.moses import unescape_moses

DE_EN_TRAIN_PREFIX = "train.tags.de-en"
DE_EN_TEST_PREFIXES = [
    f"IWSLT14.{name}.de-en"
    for name in ("TED.dev2010", "TEDX.dev2012", "TED.tst2010", "TED.tst2011", "TED.tst2012")
]
VI_EN_PREFIXES = {"train": "train", "valid": "tst2012", "test": "tst2013"}
ZH_EN_PREFIXES = {
    "train": "train.tags.zh-en",
    "valid": "IWSLT15.TED.dev2010.zh-en",
    "test": "IWSLT15.TED.tst2013.zh-en",
}

# fairseq's De-En example filters pairs by these limits and holds out every 23rd for validation.
_MAX_TOKEN_COUNT, _MAX_LENGTH_RATIO = 175, 1.5
_VALID_INTERVAL = 23
_FINAL_PERIOD = re.compile(r"(?<=[^ .])\.$")


def read_de_en_splits(directory: Path) -> ParallelSplits:
    """Return the pairs that fairseq's example selects, before tokenisation and lowercasing."""
    unfiltered_pairs = read_pairs(directory / DE_EN_TRAIN_PREFIX, "de", "en")
    pairs = list(filter(_has_valid_lengths, unfiltered_pairs))
    return {
        "train": [pair for number, pair in enumerate(pairs, start=1) if number % _VALID_INTERVAL],
        "valid": pairs[_VALID_INTERVAL - 1 :: _VALID_INTERVAL],
        "test": [
            (de.replace("’", "'"), en.replace("’", "'"))
            for prefix in DE_EN_TEST_PREFIXES
            for de, en in read_pairs(directory / prefix, "de", "en")
        ],
    }


def read_vi_en_splits(directory: Path) -> ParallelSplits:
    """Return Stanford's Vi-En splits, with Moses's escapes decoded."""
    return _read_released_splits(directory, VI_EN_PREFIXES, "vi", unescape_pairs)


def read_zh_en_splits(directory: Path) -> ParallelSplits:
    """Return WIT3's Zh-En splits."""
    return _read_released_splits(directory, ZH_EN_PREFIXES, "zh", list)


def tokenize_de_en_splits(splits: ParallelSplits) -> ParallelSplits:
    """Tokenise and lowercase German and English as fairseq's example does."""
    # The example reads the XML without unescaping it, and published scores use that test set.
    test_pairs = [
        (html.escape(de, quote=False), html.escape(en, quote=False)) for de, en in splits["test"]
    ]
    tokenize_de, tokenize_en = _load_moses_tokenizer("de"), _load_moses_tokenizer("en")
    return {
        split: [(tokenize_de(de).lower(), tokenize_en(en).lower()) for de, en in pairs]
        for split, pairs in (splits | {"test": test_pairs}).items()
    }


def unescape_pairs(pairs: Iterable[Pair]) -> list[Pair]:
    """Decode Moses's escapes, which inflate BLEU: sacreBLEU counts `&apos;` as three tokens."""
    return [(unescape_moses(source), unescape_moses(target)) for source, target in pairs]


def _read_released_splits(
    directory: Path,
    prefixes: Mapping[str, str],
    language: str,
    convert: Callable[[Iterable[Pair]], list[Pair]],
) -> ParallelSplits:
    """Read and `convert` each split, and drop the training pairs that have a blank side."""
    splits = {
        split: convert(read_pairs(directory / prefix, language, "en"))
        for split, prefix in prefixes.items()
    }
    return splits | {"train": [pair for pair in splits["train"] if all(map(str.strip, pair))]}


def _has_valid_lengths(pair: Pair) -> bool:
    sides = _load_moses_tokenizer("de")(pair[0]), _load_moses_tokenizer("en")(pair[1])
    shorter, longer = sorted(len(side.split()) for side in sides)
    return shorter >= 1 and longer <= min(_MAX_TOKEN_COUNT, _MAX_LENGTH_RATIO * shorter)


@cache
def _load_moses_tokenizer(language: str) -> Callable[[str], str]:
    tokenize = load_pretokenizer("moses", language).split
    # Moses's own script, unlike sacremoses, splits off a line's final period even in "U.S.".
    return lambda line: _FINAL_PERIOD.sub(" .", tokenize(normalize_whitespace(line)))

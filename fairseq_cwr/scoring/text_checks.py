"""Check that runs and references are in a form that gives comparable scores.

A mark is a token that a tokeniser, subword model or decoder left in one file. A trait is a property
of form, such as casing or tokenisation, that must agree between files.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations, product
from typing import NamedTuple

from fairseq_cwr.moses import MOSES_ESCAPES
from fairseq_cwr.scoring.alignment_checks import find_alignment_problems
from fairseq_cwr.scoring.inputs import Document
from fairseq_cwr.scoring.text_settings import TextSettings, is_segmented

_DETOKENIZE = "detokenise it, for example with `sacremoses detokenize`"
_DETOKENIZE_OR_KEEP = f"{_DETOKENIZE}, or score tokenised BLEU with the tokeniser none"
_USE_RAW_REFERENCE = "use the raw reference text"
_MIN_Z_SCORE, _MIN_NON_EXTREME_DELTA = 3.5, 0.6
_MIN_DISTINCT_FRACTION = 0.5


def find_text_problems(
    runs: Sequence[Document],
    references: Sequence[Document],
    settings: TextSettings,
    metric_keys: Sequence[str],
) -> Iterator[str]:
    """Yield a message for each problem. With no `runs`, only the references are checked."""
    yield from find_tokenizer_problems(references[0], settings, metric_keys)
    yield from find_marks(runs, references, is_pretokenized=settings.tokenizer == "none")
    yield from find_form_mismatches(runs, references, settings)
    yield from find_alignment_problems(runs, references[0])


def find_tokenizer_problems(
    reference: Document, settings: TextSettings, metric_keys: Sequence[str]
) -> Iterator[str]:
    """Yield a message for each metric that would treat a sentence of `reference` as one word."""
    if settings.is_unspaced and _is_unsegmented(reference):
        problem = f"{reference.name} has no spaces between its words"
        if "bleu" in metric_keys and settings.needs_segmented_text:
            yield (
                f"{problem}, and the tokeniser {settings.tokenizer} does not split its script: "
                f"use the tokeniser {'zh' if settings.script == 'zh' else 'char'}."
            )
        if "chrf++" in metric_keys:
            yield f"{problem}, so the word n-grams of chrf++ do not match: use chrf."


def _build_escape_pattern(characters: str) -> str:
    """Return a regular expression that matches the Moses escapes of `characters`."""
    return "|".join(escape for escape, value in MOSES_ESCAPES.items() if value in characters)


@dataclass(frozen=True)
class _Mark:
    """A pattern that indicates missing post-processing."""

    description: str
    fix: str
    pattern: str
    #: A mark on at most this fraction of the lines is treated as content or a translation error.
    max_fraction: float = 0.05

    def check_document(self, document: Document) -> Iterator[str]:
        """Yield a message if the mark is on more than `max_fraction` of the sampled lines."""
        pattern, lines = re.compile(self.pattern), document.sample
        matches = list(filter(None, map(pattern.search, lines)))
        if len(matches) > self.max_fraction * len(lines):
            yield (
                f"{document.name} has {self.description} such as {matches[0][0].strip()!r} on "
                f"{len(matches) / len(lines):.1%} of its lines: {self.fix}."
            )


_DECODER_MARKS = (
    _Mark(
        "subword marks", "generate with --post-process subword_nmt", r"@@(?<!@@UNKNOWN@@)(?: |$)"
    ),
    _Mark("subword marks", "generate with --post-process sentencepiece", "▁"),
    _Mark("subword marks", "generate with --bpe bert", r" ##\w+\b(?!##)"),
    _Mark("subword marks", "decode it with its byte-level tokeniser", r" Ġ\w"),
    _Mark("subword marks", "decode it with its subword model", "</w>|_EOW"),
    _Mark("byte pieces", "decode it with its SentencePiece model", "<0x[0-9A-F]{2}>", 0.005),
    _Mark("OpenNMT marks", "detokenise it with OpenNMT's tokeniser", "￭|｟[^｠]*｠"),
    _Mark(
        "special tokens",
        "remove them, for example with skip_special_tokens=True",
        r"<(?:/?s|pad|[bes]os|\|\w+\|)>|\[(?:CLS|SEP|PAD)\]",
    ),
    _Mark(
        "language tags",
        "remove them",
        r"^(?:__\w+__|>>\w+<<|<2\w+>|\[?[a-z]{2,3}_(?:[A-Z]{2}|[A-Z][a-z]{3})\b\]?)",
    ),
    _Mark(
        "Moses decoder annotations",
        "keep the surface words only",
        r" \|\|\| |\|\d+-\d+\||\|\w+ \S+\|\w+ \S+\|\w",
    ),
    _Mark("SGML tags", "extract the text of the segments", "<seg id="),
)
#: Each is one token to the tokeniser `none`, and several matching tokens to any other.
_TOKENIZER_MARKS = (
    _Mark(
        "Moses escapes",
        _DETOKENIZE_OR_KEEP,
        # The other escapes also occur in raw text, and the tokeniser 13a unescapes them.
        _build_escape_pattern("'[]|"),
    ),
    _Mark(
        "split hyphens or numbers",
        _DETOKENIZE_OR_KEEP,
        "@[-/,.]@|##AT##-##AT##",
        0.005,
    ),
    _Mark("Penn Treebank escapes", "restore the brackets", "-(?:[LR][RSC]B|[lr][rsc]b)-", 0.005),
)
_UNKNOWN_WORD_MARK = _Mark(
    "unknown-word tokens",
    f"they match those of the outputs, so {_USE_RAW_REFERENCE}",
    r"<unk>|<UNK>|\[UNK\]|@@UNKNOWN@@| ⁇ |_UNK\b|UNK(?<!\SUNK)(?!\S)",
    0.002,
)


def find_marks(
    runs: Sequence[Document], references: Sequence[Document], is_pretokenized: bool
) -> Iterator[str]:
    """Yield a message for each mark in each document.

    An unknown-word token in a run is a translation error and not a mark.
    """
    escapes = () if is_pretokenized else _TOKENIZER_MARKS
    reference_marks = [replace(mark, fix=_USE_RAW_REFERENCE) for mark in _DECODER_MARKS]
    for documents, marks in (
        (references, [*reference_marks, _UNKNOWN_WORD_MARK]),
        (runs, _DECODER_MARKS),
    ):
        for document, mark in product(documents, [*marks, *escapes]):
            yield from mark.check_document(document)


class _Evidence(NamedTuple):
    """The number of lines that show a trait or its opposite, and the fraction that show it."""

    line_count: int
    fraction: float


@dataclass(frozen=True)
class _Trait:
    """A property of form that each line has, lacks, or gives no evidence of."""

    description: str
    fix: str
    #: Returns whether a line has the trait, or None if the line shows neither form.
    classify: Callable[[str], bool | None]
    #: The largest difference in the fraction of lines with the trait that style can explain.
    min_delta: float = 0.25

    def measure_evidence(self, document: Document) -> _Evidence:
        """Classify the sampled lines of `document`."""
        # Repeated lines are not independent evidence.
        labels = list(map(self.classify, set(document.sample)))
        line_count = len(labels) - labels.count(None)
        return _Evidence(line_count, labels.count(True) / max(line_count, 1))


def _build_classifier(present: str, absent: str) -> Callable[[str], bool | None]:
    """Return a classifier: True if `present` matches, else False if `absent` does, else None."""
    find_present, find_absent = re.compile(present).search, re.compile(absent).search
    return lambda line: True if find_present(line) else False if find_absent(line) else None


def _classify_case(text: str) -> bool | None:
    return None if text.lower() == text.upper() else text.islower()


_RESTORE_CASE = "restore the case, or ignore it with `lowercase=True`"
_CASE_TRAITS = (
    _Trait("is lower-cased", _RESTORE_CASE, _classify_case),
    _Trait("is lower-cased or truecased", _RESTORE_CASE, lambda line: _classify_case(line[:1])),
    _Trait("is upper-cased", _RESTORE_CASE, lambda line: line.isupper() and len(line.split()) > 3),
)
_TOKENIZATION = _Trait(
    "is tokenised",
    _DETOKENIZE,
    _build_classifier(r"[.,](?<= .)(?: |$)", r"[.,](?<=[^\W\d].)(?: |$)"),
)
_SEGMENTATION = _Trait(
    "has spaces between the words of an unspaced script", "remove those spaces", is_segmented
)
_TRAITS = (
    _TOKENIZATION,
    _Trait(
        "has Moses escapes such as &apos;",
        _DETOKENIZE,
        _build_classifier(_build_escape_pattern("'\"[]|"), "['\"’“]"),
    ),
    _Trait(
        "has spaces around hyphens",
        "split compounds in all files or in none",
        _build_classifier(" (?:-|@-@|##AT##-##AT##) [a-z]", "-(?<=[a-z]-)[a-z]"),
        min_delta=0.8,
    ),
    _Trait(
        "has ASCII in place of full-width punctuation",
        "restore ，！？：； (SentencePiece keeps them with normalization_rule_name=identity)",
        _build_classifier("[\u3041-\u30fa\u3400-\u9fff] ?[,!?:;]", "[，！？：；]"),
    ),
    _Trait(
        "has accents or syllables as separate characters",
        "normalise it to Unicode NFC",
        _build_classifier(
            "[aeiouy][\u0300-\u036f]|[\u1161-\u1175\u3099]",
            "[à-åè-ïò-öù-ü\u1ea0-\u1ef9\uac00-\ud7a3がでだど]",
        ),
    ),
)


def find_form_mismatches(
    runs: Sequence[Document], references: Sequence[Document], settings: TextSettings
) -> Iterator[str]:
    """Yield a message for each trait in which a run differs from a reference or another run."""
    # An untrained model repeats a few strings, which are no evidence of form.
    runs = [run for run in runs if len(set(run.sample)) > _MIN_DISTINCT_FRACTION * len(run.sample)]
    trait_groups: list[Sequence[_Trait]] = [[trait] for trait in _TRAITS]
    if not settings.lowercase:
        trait_groups.append(_CASE_TRAITS)
    if settings.is_unspaced and settings.tokenizer not in ("zh", "char"):
        trait_groups.append([_SEGMENTATION])
    for traits in trait_groups:
        messages = (_describe_mismatch(trait, runs, references) for trait in traits)
        if message := next(filter(None, messages), None):
            yield message


def is_tokenized(document: Document) -> bool:
    """Return whether most lines of `document` have a space before a period or comma."""
    return _TOKENIZATION.measure_evidence(document).fraction > 0.5


def _is_unsegmented(document: Document) -> bool:
    """Return whether `document` has an unspaced script with no spaces between its words."""
    evidence = _SEGMENTATION.measure_evidence(document)
    return evidence.line_count > 0 and evidence.fraction < 0.5


def _describe_mismatch(
    trait: _Trait, runs: Sequence[Document], references: Sequence[Document]
) -> str | None:
    documents = [*references, *runs]
    evidence = list(map(trait.measure_evidence, documents))
    for pair in combinations(range(len(documents)), 2):
        low, high = sorted(pair, key=lambda index: evidence[index].fraction)
        if pair[1] >= len(references) and _is_mismatch(trait, evidence[low], evidence[high]):
            return (
                f"{documents[high].name} {trait.description}, unlike {documents[low].name} "
                f"({evidence[high].fraction:.0%} and {evidence[low].fraction:.0%} of the relevant "
                f"lines): {trait.fix}."
            )
    return None


def _is_mismatch(trait: _Trait, low: _Evidence, high: _Evidence) -> bool:
    """Return whether two fractions differ by more than style and sampling variance explain.

    Style changes a fraction gradually. Processing moves it to almost 0 or almost 1.
    """
    delta = high.fraction - low.fraction
    is_extreme = low.fraction < 0.01 or high.fraction > 0.99
    if (
        delta <= max(trait.min_delta, 0 if is_extreme else _MIN_NON_EXTREME_DELTA)
        or not low.line_count
    ):
        return False
    line_count = low.line_count + high.line_count
    pooled = (low.fraction * low.line_count + high.fraction * high.line_count) / line_count
    variance = pooled * (1 - pooled) * line_count / (low.line_count * high.line_count)
    return delta**2 > _MIN_Z_SCORE**2 * variance

"""Read hypotheses from plain text, or the output of fairseq-generate or fairseq-interactive.

From fairseq's output, the `D-` lines (or else the `H-` lines) are read in id order, with the best
entry of an n-best list. A missing or repeated id is an error.
"""

import re
from collections.abc import Iterable, Sequence
from operator import itemgetter
from pathlib import Path
from statistics import median_low

from fairseq_cwr.errors import InputError
from fairseq_cwr.textfile import read_lines

_MODEL_SCORE = r"-?(?:\d+(?:\.\d*)?(?:e[-+]?\d+)?|inf|nan)"
# An editor may have stripped the tab before an empty hypothesis.
_HYPOTHESIS = re.compile(rf"([HD])-(\d{{1,12}})\t({_MODEL_SCORE})(?:\t(.*))?$")
_SOURCE = re.compile(r"S-(\d{1,12})(?:\t|$)")
_FAIRSEQ_LINE = re.compile(r"[HD]-\d+\t|S-\d+\t|\d{4}-\d\d-\d\d [\d:]+ \| [A-Z]+ \| fairseq")


def read_hypotheses(path: str | Path, count: int | None = None) -> list[str]:
    """Read one hypothesis per sentence, in sentence order.

    Args:
        path: A plain-text file, or the output of fairseq-generate or fairseq-interactive.
        count: The number of sentence ids that fairseq output must contain. The default is the
            largest id plus 1.
    """
    return extract_hypotheses(read_lines(path), str(path), count)


def is_fairseq_output(lines: Iterable[str]) -> bool:
    """Return whether any line is a hypothesis, source or log line of fairseq."""
    return any(map(_FAIRSEQ_LINE.match, lines))


def count_sentences(lines: Sequence[str]) -> int:
    """Return the number of sentences, without the trailing blank lines of plain text."""
    if is_fairseq_output(lines):
        return max(
            (int(match[2]) + 1 for match in map(_HYPOTHESIS.match, lines) if match), default=0
        )
    return next((n for n in range(len(lines), 0, -1) if lines[n - 1].strip()), 0)


def extract_hypotheses(lines: Sequence[str], name: str, count: int | None = None) -> list[str]:
    """Return plain text unchanged, or the best hypothesis of each id in fairseq output."""
    if not is_fairseq_output(lines):
        return list(lines)
    # D- lines are the H- lines after detokenisation; old versions of fairseq print none.
    n_best_lists = _parse_n_best_lists(lines, "D", name) or _parse_n_best_lists(lines, "H", name)
    if not n_best_lists:
        raise InputError(
            f"{name} is fairseq output without H- or D- lines: check that generation finished, "
            "and that --quiet was not passed."
        )
    if median_low(map(len, n_best_lists.values())) == 1:
        for sentence_id, n_best in n_best_lists.items():
            if len(n_best) > 1:
                raise _make_repeated_id_error(name, sentence_id)
    _require_every_id(sorted(n_best_lists), name, count)
    return [max(n_best, key=itemgetter(0))[1] for _, n_best in sorted(n_best_lists.items())]


def _parse_n_best_lists(
    lines: Sequence[str], prefix: str, name: str
) -> dict[int, list[tuple[float, str]]]:
    """Return the (model score, text) pairs of each id. The lines of one id must be consecutive."""
    n_best_lists: dict[int, list[tuple[float, str]]] = {}
    source_ids: set[int] = set()
    previous_id = None
    for line in lines:
        if source := _SOURCE.match(line):
            if int(source[1]) in source_ids:
                raise _make_repeated_id_error(name, int(source[1]))
            source_ids.add(int(source[1]))
        elif line.startswith(prefix) and (match := _HYPOTHESIS.match(line)):
            sentence_id = int(match[2])
            if sentence_id != previous_id and sentence_id in n_best_lists:
                raise _make_repeated_id_error(name, sentence_id)
            n_best_lists.setdefault(sentence_id, []).append((float(match[3]), match[4] or ""))
            previous_id = sentence_id
    return n_best_lists


def _make_repeated_id_error(name: str, sentence_id: int) -> InputError:
    return InputError(
        f"{name} repeats sentence id {sentence_id}, as when two outputs are appended to one file: "
        "write each run to a separate file."
    )


def _require_every_id(ids: Sequence[int], name: str, count: int | None) -> None:
    if count is None:
        count = ids[-1] + 1
    if ids[-1] >= count:
        raise InputError(
            f"{name} has sentence ids up to {ids[-1]} but the reference has {count} lines: "
            "check that both come from the same split."
        )
    if len(ids) < count:
        first_missing = next((index for index, value in enumerate(ids) if index != value), len(ids))
        raise InputError(
            f"{name} lacks {count - len(ids)} of {count} sentence ids, the first being "
            f"{first_missing}: generate the complete split with --required-batch-size-multiple 1 "
            "and without --skip-invalid-size-inputs-valid-test."
        )

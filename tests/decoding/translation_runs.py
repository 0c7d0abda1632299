"""Runs `translate`, and parses its output."""

from tests.support.commands import run_command
from tests.support.toy_language import make_toy_pairs

#: The test split of the fixture `trained_model`.
CHINESE, ENGLISH = zip(*make_toy_pairs(21, seed=3), strict=True)
#: `bidirectional_run` translates about 15 of these lines exactly, and a wrong direction none.
MIN_MATCH_COUNT = 9


def translate_lines(model, lines, *flags):
    result = run_command("fairseq-cwr translate", model, *flags, stdin="\n".join(lines))
    return result.stdout.splitlines()


def translate_nbest(model, lines, *flags):
    """Return the (text, score) pairs that `--nbest`, one of `flags`, prints for each line."""
    translations = [[] for _ in lines]
    for row in translate_lines(model, lines, *flags):
        line_number, score, text = row.split("\t")
        translations[int(line_number) - 1].append((text, float(score)))
    return translations


def count_matches(actual, expected):
    return sum(first == second for first, second in zip(actual, expected, strict=True))

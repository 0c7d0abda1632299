"""A synthetic test set, and system outputs with a given error rate."""

import numpy as np

_WORDS = [
    first + vowel + last for first in "bdgklmnprst" for vowel in "aeiou" for last in ("", "n", "s")
]


def make_reference(line_count=120, seed=0):
    rng = np.random.default_rng(seed)
    return [
        _format_sentence(rng.choice(_WORDS, size=rng.integers(4, 25))) for _ in range(line_count)
    ]


def make_output(reference, error_rate=0.3, seed=1):
    """Drop and replace words. As in real outputs, the error rate varies by line."""
    rng = np.random.default_rng([seed, 1])
    output = []
    for index, line in enumerate(reference):
        rate = error_rate * (0.5 + index % 3 / 2)
        first, *rest = line.lower().rstrip(".").split()
        kept_words = [word for word in rest if rng.random() > rate / 4]
        noisy_words = [
            _WORDS[rng.integers(len(_WORDS))] if rng.random() < rate else word
            for word in kept_words
        ]
        output.append(_format_sentence([first, *noisy_words]))
    return output


def _format_sentence(words):
    return " ".join(words).capitalize() + "."


REFERENCE = make_reference()
BASELINE = make_output(REFERENCE, seed=1)
SIMILAR = make_output(REFERENCE, seed=2)
BETTER = make_output(REFERENCE, error_rate=0.1, seed=3)
WORSE = make_output(REFERENCE, error_rate=0.5, seed=4)

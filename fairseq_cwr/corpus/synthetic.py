"""Generate a synthetic language pair for the demo and the tests.

The source language inflects and compounds, so its words are much rarer than their morphemes.
"""

import random
from itertools import islice, product
from pathlib import Path
from typing import NamedTuple

from fairseq_cwr.textfile import write_lines

SOURCE, TARGET = "xx", "en"

_NOUNS = """bird dog cat horse goat king queen farmer baker doctor singer pilot garden river forest
    castle tower market harbour island boat wagon lamp clock drum basket apple stone cloud star"""
_VERBS = "paint visit follow lift clean want open guard greet call pull count"
_ADJECTIVES = "old young small large red green quiet loud happy proud"
_LOCATIVE_SUFFIXES = {"in": "ssa", "on": "lla", "near": "nki", "from": "sta"}


class Phrase(NamedTuple):
    """A word, phrase or sentence in both languages."""

    source: str
    target: str


class SyntheticLanguage:
    """A sentence generator whose lexicon and sentences are determined by `seed`."""

    def __init__(self, seed: int) -> None:
        self._random = random.Random(seed)
        stems = ["".join(letters) for letters in product("bdgkmprtv", "aeiou", "lmnr", "aeiou")]
        self._random.shuffle(stems)
        unused_stems = iter(stems)
        self._nouns, self._verbs, self._adjectives = (
            [Phrase(next(unused_stems), word) for word in words.split()]
            for words in (_NOUNS, _VERBS, _ADJECTIVES)
        )

    def generate_sentence(self) -> Phrase:
        """Return a random pair. The source is verb-final, with suffixes for function words."""
        is_plural = self._sample_bernoulli(0.3)
        subject = self._generate_noun_phrase(is_plural, "")
        direct_object = self._generate_noun_phrase(self._sample_bernoulli(0.3), "n")
        verb = self._generate_verb(is_plural)
        source = [subject.source, direct_object.source]
        target = [subject.target, verb.target, direct_object.target]
        if self._sample_bernoulli(0.4):
            preposition, suffix = self._random.choice(list(_LOCATIVE_SUFFIXES.items()))
            location = self._generate_noun_phrase(False, suffix)
            source.append(location.source)
            target += [preposition, location.target]
        return Phrase(" ".join([*source, verb.source]) + ".", " ".join(target) + ".")

    def _generate_noun_phrase(self, is_plural: bool, case: str) -> Phrase:
        nouns = [self._sample_word(self._nouns) for _ in range(1 + self._sample_bernoulli(0.3))]
        adjectives = [self._sample_word(self._adjectives)] if self._sample_bernoulli(0.4) else []
        compound = "".join(noun.source for noun in nouns) + "ji" * is_plural + case
        return Phrase(
            " ".join([compound, *(adjective.source + case for adjective in adjectives)]),
            " ".join(["the", *(word.target for word in adjectives + nouns)]) + "s" * is_plural,
        )

    def _generate_verb(self, is_plural: bool) -> Phrase:
        stem, english = self._sample_word(self._verbs)
        tense, translation = self._random.choice(
            [
                ("", english if is_plural else f"{english}s"),
                ("zu", f"{english}ed"),
                ("fo", f"will {english}"),
            ]
        )
        return Phrase(stem + tense + "wat" * is_plural, translation)

    def _sample_word(self, words: list[Phrase]) -> Phrase:
        # Word frequencies follow a Zipf-Mandelbrot distribution, as in natural text.
        return self._random.choices(words, [1 / (rank + 3) for rank in range(len(words))])[0]

    def _sample_bernoulli(self, probability: float) -> bool:
        return self._random.random() < probability


def generate_pairs(count: int, seed: int = 1) -> list[Phrase]:
    """Return `count` distinct sentence pairs."""
    language, sentences = SyntheticLanguage(seed), dict[Phrase, None]()
    while len(sentences) < count:
        sentences[language.generate_sentence()] = None
    return list(sentences)


def write_synthetic_corpus(directory: Path, sizes: dict[str, int], seed: int = 1) -> None:
    """Write `directory/SPLIT.xx` and `directory/SPLIT.en`. All sentence pairs are distinct."""
    remaining = iter(generate_pairs(sum(sizes.values()), seed))
    directory.mkdir(parents=True, exist_ok=True)
    for split, size in sizes.items():
        pairs = list(islice(remaining, size))
        write_lines(directory / f"{split}.{SOURCE}", (pair.source for pair in pairs))
        write_lines(directory / f"{split}.{TARGET}", (pair.target for pair in pairs))

"""The methods that replace token ids one for one. `fairseq_cwr.methods` registers them."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from fairseq_cwr.errors import InputError
from fairseq_cwr.tokens.alias_table import AliasTable
from fairseq_cwr.tokens.candidates import find_candidates
from fairseq_cwr.tokens.ragged import Floats, Ints, Ragged
from fairseq_cwr.tokens.vocabulary import Vocabulary


@dataclass(frozen=True)
class ReplacementMethod(ABC):
    """Defines the distribution of a selected token's replacement.

    Attributes:
        vocabulary: The pieces to replace and to sample from.
        corpus: Chunks of training sentences. Lazy, and readable once.
        candidate_mode: One of `CANDIDATE_MODES`.
    """

    vocabulary: Vocabulary
    corpus: Iterable[Ragged]
    candidate_mode: str

    @abstractmethod
    def build_tables(self) -> list[AliasTable]:
        """Return the tables to sample from in order, each with the previous one's output."""

    def _build_shared_row_table(
        self, entries: Ints, log_weights: Floats | None = None
    ) -> AliasTable:
        """Return a table in which all perturbable tokens have the same distribution."""
        row_by_token = np.where(self.vocabulary.is_perturbable, 0, -1)
        return AliasTable(row_by_token, Ragged(entries, np.array([len(entries)])), log_weights)


class UnknownTokenReplacement(ReplacementMethod):
    """Replaces a token by the unknown token."""

    def build_tables(self) -> list[AliasTable]:
        """Return one table whose only entry is `unk_id`."""
        if self.vocabulary.unk_id is None:
            raise InputError("Method utr needs an unknown token: pass unk_id to Vocabulary.")
        return [self._build_shared_row_table(np.array([self.vocabulary.unk_id]))]


class UnigramReplacement(ReplacementMethod):
    """Samples a piece in proportion to its frequency in the corpus.

    The corpus is counted because dictionaries often have dummy counts or mix two languages.
    """

    def build_tables(self) -> list[AliasTable]:
        """Return one table of the perturbable pieces that occur in the corpus."""
        counts = np.zeros(len(self.vocabulary), np.int64)
        for sentences in self.corpus:
            counts += np.bincount(sentences.values, minlength=len(self.vocabulary))
        observed_ids = np.flatnonzero(counts * self.vocabulary.is_perturbable)
        if not len(observed_ids):
            raise InputError(
                "Method lm has no piece to sample: the corpus contains only special symbols."
            )
        return [self._build_shared_row_table(observed_ids, np.log(counts[observed_ids]))]


class UniformReplacement(ReplacementMethod):
    """Samples a piece uniformly from the vocabulary."""

    def build_tables(self) -> list[AliasTable]:
        """Return one table of all perturbable pieces."""
        return [self._build_shared_row_table(np.flatnonzero(self.vocabulary.is_perturbable))]


class LengthWeightedReplacement(ReplacementMethod):
    """Weights each piece by the Poisson probability of its length, with the token's as the mean."""

    def build_tables(self) -> list[AliasTable]:
        """Return a table that samples a length, and one that samples a piece of that length.

        Pieces of equal length have equal weight, so this is the exact per-piece distribution
        without a vocabulary-sized row for each length. The first table represents a length by one
        piece of that length.
        """
        perturbable_ids = np.flatnonzero(self.vocabulary.is_perturbable)
        lengths, group_indices, group_sizes = np.unique(
            self.vocabulary.surface_forms.lengths[perturbable_ids],
            return_inverse=True,
            return_counts=True,
        )
        groups = Ragged(perturbable_ids[np.argsort(group_indices, kind="stable")], group_sizes)
        group_by_token = np.full(len(self.vocabulary), -1)
        group_by_token[perturbable_ids] = group_indices

        group_count = len(groups)
        representatives = Ragged(
            np.tile(groups.values[groups.starts], group_count), np.full(group_count, group_count)
        )
        log_weights = _compute_log_poisson(lengths[None, :], lengths[:, None]) + np.log(group_sizes)
        return [
            AliasTable(group_by_token, representatives, log_weights.ravel()),
            AliasTable(group_by_token, groups),
        ]


class CompositionalReplacement(ReplacementMethod):
    """Samples uniformly from the pieces that overlap the token somewhere in the corpus."""

    def build_tables(self) -> list[AliasTable]:
        """Return one table of each piece's candidates. A piece without any is unchanged."""
        candidates = find_candidates(
            self.vocabulary.surface_forms, self.corpus, self.candidate_mode
        )
        has_candidates = candidates.lengths > 0
        row_by_token = np.where(has_candidates, np.cumsum(has_candidates) - 1, -1)
        rows = Ragged(candidates.values, candidates.lengths[has_candidates])
        return [AliasTable(row_by_token, rows, self.compute_log_weights(candidates))]

    def compute_log_weights(self, candidates: Ragged) -> Floats | None:
        """Return a log weight for each of `candidates.values`, or None for uniform weights."""
        return None


class LengthWeightedCompositionalReplacement(CompositionalReplacement):
    """Samples from the overlapping pieces, with the weights of `LengthWeightedReplacement`."""

    def compute_log_weights(self, candidates: Ragged) -> Floats:
        """Return the Poisson log weight of each candidate's length."""
        lengths = self.vocabulary.surface_forms.lengths
        means = np.repeat(lengths, candidates.lengths)
        return _compute_log_poisson(lengths[candidates.values], means)


def _compute_log_poisson(lengths: Ints, means: Ints) -> Floats:
    """Return the Poisson log probability without the term -mean, which is constant in a row."""
    log_factorials = np.array([math.lgamma(n + 1) for n in range(lengths.max(initial=0) + 1)])
    log_weights: Floats = lengths * np.log(means) - log_factorials[lengths]
    return log_weights

"""The best translations of a line, from the hypotheses of its segments."""

import heapq
from collections.abc import Sequence
from operator import itemgetter

from fairseq_cwr.decoding.backend import Hypothesis


def combine_segments(segments: Sequence[Sequence[Hypothesis]], nbest: int) -> list[Hypothesis]:
    """Return the `nbest` concatenations of one hypothesis per segment, by their sum of scores.

    Without segments, the only result is empty and has the score 0.
    """
    scores = [0.0]
    # For each segment and rank: the score, the rank in the previous step, and the hypothesis.
    steps: list[list[tuple[float, int, Hypothesis]]] = []
    for hypotheses in segments:
        candidates = [
            (score + hypothesis.score, rank, hypothesis)
            for rank, score in enumerate(scores)
            for hypothesis in hypotheses
        ]
        steps.append(heapq.nlargest(nbest, candidates, key=itemgetter(0)))
        scores = [score for score, _, _ in steps[-1]]

    def trace_back(rank: int) -> Hypothesis:
        score, parts = scores[rank], []
        for step in reversed(steps):
            _, rank, hypothesis = step[rank]
            parts.append(hypothesis)
        tokens = [token for part in reversed(parts) for token in part.tokens]
        return Hypothesis(tokens, score, any(part.is_truncated for part in parts))

    return list(map(trace_back, range(len(scores))))

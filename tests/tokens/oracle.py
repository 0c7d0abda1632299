"""A naive reference implementation of the methods on strings, independent of the package."""

import html
import math
from collections import Counter

SPECIAL_PIECES = ["<s>", "<pad>", "</s>", "<unk>"]


def to_surface_form(piece, convention):
    """Return the piece's text with `▁` as the word boundary, or None for a special piece."""
    if piece in SPECIAL_PIECES or piece.startswith(("<0x", "madeupword")):
        return None
    if convention == "subword-nmt":
        piece = piece.removesuffix("@@") if piece.endswith("@@") else piece + "▁"
    elif convention == "wordpiece":
        piece = piece.removeprefix("##") if piece.startswith("##") else "▁" + piece
    elif convention == "byte-level":
        piece = piece.replace("Ġ", "▁").replace("Ã©", "é")
    elif convention == "words":
        piece = "▁" + piece
    return html.unescape(piece)


def find_candidate_sets(surface_forms, corpus, mode):
    candidate_sets = [set() for _ in surface_forms]
    for sentence in corpus:
        text, tokens = "", []
        for token in sentence:
            start, text = len(text), text + (surface_forms[token] or "\0")
            tokens.append((token, set(range(start, len(text)))))
        occurrences = [
            (piece, set(range(start, start + len(surface_form))))
            for piece, surface_form in enumerate(surface_forms)
            for start in range(len(text))
            if surface_form and text.startswith(surface_form, start)
        ]
        for x, x_positions in tokens if mode == "tokens" else occurrences:
            candidate_sets[x] |= {
                y for y, y_positions in occurrences if y != x and x_positions & y_positions
            }
    return candidate_sets


def compute_distributions(method, surface_forms, corpus, mode="tokens"):
    """Return the replacement distribution of each piece x as row x."""
    perturbable_ids = [piece for piece, surface_form in enumerate(surface_forms) if surface_form]
    counts = Counter(token for sentence in corpus for token in sentence)
    candidate_sets = find_candidate_sets(surface_forms, corpus, mode)

    def compute_weight(x, y):
        if method.endswith("-l"):
            mean, length = len(surface_forms[x]), len(surface_forms[y])
            return mean**length * math.exp(-mean) / math.factorial(length)
        return counts[y] if method == "lm" else 1

    rows = []
    for x in range(len(surface_forms)):
        pool = {"cwr": candidate_sets[x], "cwr-l": candidate_sets[x], "utr": [3], "none": []}.get(
            method, perturbable_ids
        )
        weights = {y: compute_weight(x, y) for y in pool} if pool and surface_forms[x] else {x: 1}
        rows.append([weights.get(y, 0) / sum(weights.values()) for y in range(len(surface_forms))])
    return rows

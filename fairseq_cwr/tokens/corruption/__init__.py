"""Corruptions of raw text: typos, and the loss of accents, case or punctuation."""

from fairseq_cwr.tokens.corruption.orthography import TEXT_CORRUPTIONS
from fairseq_cwr.tokens.corruption.typos import TYPO_CORRUPTIONS, TypoGenerator, add_typos

__all__ = ["TEXT_CORRUPTIONS", "TYPO_CORRUPTIONS", "TypoGenerator", "add_typos"]

"""Subword regularisation (Kudo 2018), BPE-dropout (Provilkov et al. 2020) and typos, on ids."""

from fairseq_cwr.tokens.resegment.bpe_dropout import BpeDropout
from fairseq_cwr.tokens.resegment.resegmenter import (
    Resegmenter,
    SegmentationSampler,
    find_new_pieces,
)
from fairseq_cwr.tokens.resegment.typo_sampler import TypoSampler

__all__ = ["BpeDropout", "Resegmenter", "SegmentationSampler", "TypoSampler", "find_new_pieces"]

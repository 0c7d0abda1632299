"""Noise for Hugging Face's `Trainer` or any `DataLoader`. Does not import fairseq."""

from fairseq_cwr.huggingface.collator import Numbered, PerturbingCollator
from fairseq_cwr.huggingface.trainer import NoisySeq2SeqTrainer, NoisyTrainer

__all__ = ["NoisySeq2SeqTrainer", "NoisyTrainer", "Numbered", "PerturbingCollator"]

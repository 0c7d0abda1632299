"""Noise on word embeddings, FreeLB and the consistency loss, for any PyTorch model."""

from fairseq_cwr.embedding.consistency import ConsistencyLoss, ConsistencyTerms
from fairseq_cwr.embedding.freelb import FreeLB
from fairseq_cwr.embedding.hook import Hook, Site, attach, noisy_view, zeroed_tokens
from fairseq_cwr.embedding.multipass import PassPlan, multi_pass_step
from fairseq_cwr.embedding.noise import EmbeddingNoise, SaltAndPepperNoise, WordDropout
from fairseq_cwr.embedding.rpn import RandomPositionNoise

__all__ = [
    "ConsistencyLoss",
    "ConsistencyTerms",
    "EmbeddingNoise",
    "FreeLB",
    "Hook",
    "PassPlan",
    "RandomPositionNoise",
    "SaltAndPepperNoise",
    "Site",
    "WordDropout",
    "attach",
    "multi_pass_step",
    "noisy_view",
    "zeroed_tokens",
]

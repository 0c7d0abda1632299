"""A tiny translation model with the properties that complicate embedding hooks."""

import torch
from torch import nn
from torch.nn import functional

from fairseq_cwr.embedding import Site

PAD = 1
SOURCE = torch.tensor([[4, 5, 6, 7, 2], [PAD, PAD, 8, 9, 2], [PAD, PAD, PAD, 10, 2]])
DECODER_INPUT = torch.tensor([[2, 11, 12, 13], [2, 14, PAD, PAD], [2, 15, 4, PAD]])
TARGET = torch.tensor([[11, 12, 13, 2], [14, 2, PAD, PAD], [15, 4, 2, PAD]])


def pad_right(ids):
    return ids.gather(1, (ids == PAD).int().argsort(dim=1, stable=True))


class LayerStack(nn.Module):
    """Moves the padding before embedding, like fairseq's LSTM, and does not mask it."""

    def __init__(self, embedding, dropout):
        super().__init__()
        self.embedding = embedding
        self.layers = nn.Sequential(nn.Linear(8, 8), nn.Tanh(), nn.Dropout(dropout))
        self.recorded_embeddings = []

    def forward(self, ids):
        embeddings = self.embedding(pad_right(ids))
        self.recorded_embeddings.append(embeddings.detach().clone())
        return self.layers(embeddings)


class ToyTranslator(nn.Module):
    """Encoder and decoder share one embedding."""

    def __init__(self, dropout=0.0):
        super().__init__()
        torch.manual_seed(0)
        self.embedding = nn.Embedding(16, 8, padding_idx=PAD)
        self.encoder = LayerStack(self.embedding, dropout)
        self.decoder = LayerStack(self.embedding, dropout)
        self.output = nn.Linear(8, 16)

    def forward(self, source=SOURCE, decoder_input=DECODER_INPUT, target=TARGET):
        device = self.output.weight.device
        return self.compute_loss(
            self.encoder(source.to(device)), self.decoder(decoder_input.to(device)), target
        )

    def compute_loss(self, encoded, decoded, target=TARGET):
        logits = self.output(decoded + encoded.mean(1, keepdim=True)).float()
        target = target.flatten().to(logits.device)
        return functional.cross_entropy(
            logits.flatten(0, 1), target, ignore_index=PAD, reduction="sum"
        )

    def compute_loss_from_embeddings(self, embeddings):
        """Return the loss without hooks, for reference implementations."""
        return self.compute_loss(self.encoder.layers(embeddings), self.decoder(DECODER_INPUT))

    def embed_source(self):
        return functional.embedding(pad_right(SOURCE), self.embedding.weight, PAD)

    def get_sites(self, decoder=False):
        return [
            Site(self.embedding, stack) for stack in (self.encoder, self.decoder)[: 1 + decoder]
        ]

    def pop_gradient(self):
        gradient = torch.cat([parameter.grad.flatten() for parameter in self.parameters()])
        self.zero_grad()
        return gradient

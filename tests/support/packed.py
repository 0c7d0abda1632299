"""Compares the packed forward and backward pass with fairseq's own model and criterion."""

import copy

import torch

from fairseq_cwr.embedding.fused_loss import LossWeights
from fairseq_cwr.packed.transformer import Kernels, PackedObjective, PackedTransformer
from tests.support.in_process import setup_task

TWO_LAYER_FLAGS = """--arch transformer --dropout 0
    --encoder-layers 2 --encoder-embed-dim 16 --encoder-ffn-embed-dim 24 --encoder-attention-heads 2
    --decoder-layers 2 --decoder-attention-heads 4"""
#: Runs `--packed` without compilation, and with the same arithmetic on every CPU.
PACKED_FLAGS = "--packed --packed-no-compile --packed-precision fp32"


def get_packed_batches(task, epoch=1):
    iterator = task.get_batch_iterator(task.dataset("train"), max_positions=1024, epoch=epoch)
    return list(iterator.next_epoch_itr())


def build_packed_case(data, flags=""):
    """Return a model with no zero parameter, its criterion, a packed batch and its padded form."""
    common_flags = f"--perturb-method none {flags}"
    task, args = setup_task(data, f"--packed {common_flags}", TWO_LAYER_FLAGS)
    torch.manual_seed(0)
    model = task.build_model(args)
    for parameter in model.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    sample = next(batch for batch in get_packed_batches(task) if batch["is_standard"])
    pairs = setup_task(data, common_flags, TWO_LAYER_FLAGS)[0].dataset("train")
    padded = pairs.collater([pairs[index] for index in sample["id"].tolist()])
    return model, task.build_criterion(args), sample["packed"], padded


def build_objective(model, smoothing=0.1):
    class_count = len(model.decoder.dictionary)
    return PackedObjective(LossWeights.from_label_smoothing((1.0,), None, smoothing, class_count))


def compute_packed_gradients(model, batch, kernels=None, device="cpu", dtype=torch.float32):
    """Return the loss terms, and the gradient of each parameter by name, on the CPU."""
    model = copy.deepcopy(model).to(device)
    transformer = PackedTransformer(model, dtype)
    objective = build_objective(model)
    terms = transformer.accumulate_gradient(batch.to(device), objective, kernels or Kernels())
    transformer.parameters.expose_gradients()
    return terms.cpu(), {name: p.grad.cpu() for name, p in model.named_parameters()}


def assert_matches_fairseq(model, criterion, batch, padded, tolerance=1e-5, **options):
    terms, gradients = compute_packed_gradients(model, batch, **options)
    loss, token_count, log = criterion(model.train(), padded)
    loss.backward()
    expected_terms = torch.stack([loss, loss, log["nll_loss"], torch.zeros(())]).detach()
    tolerances = {"atol": tolerance, "rtol": tolerance}
    torch.testing.assert_close(terms / token_count, expected_terms / token_count, **tolerances)
    torch.testing.assert_close(
        {name: gradient / token_count for name, gradient in gradients.items()},
        {name: p.grad / token_count for name, p in model.named_parameters()},
        **tolerances,
    )

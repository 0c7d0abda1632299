"""Builds the translation task, its model and its iterator in process, as `fairseq-train` does."""

import shlex
from types import SimpleNamespace

import torch
from fairseq import options, tasks

import fairseq_cwr.tasks  # noqa: F401
from tests.support.training import COMMON_FLAGS, TRANSFORMER_FLAGS

#: The part of a fairseq optimizer that `train_step` uses.
OPTIMIZER = SimpleNamespace(backward=torch.Tensor.backward)

_PAD_ID = 1


def setup_task(data, flags="", model=TRANSFORMER_FLAGS):
    """Return the task, with its training split loaded, and the parsed arguments."""
    argv = [str(data), *shlex.split(f"--task translation_perturb {model} {COMMON_FLAGS} {flags}")]
    args = options.parse_args_and_arch(options.get_training_parser(), argv)
    # Converting to a Hydra config, as the commands do, would dominate each test's run time.
    task = tasks.setup_task(args)
    task.load_dataset("train", combine=True)
    return task, args


def build_training_objects(data, flags="", model=TRANSFORMER_FLAGS):
    """Return the task, a model initialised from a fixed seed, the criterion and one batch."""
    task, args = setup_task(data, flags, model)
    torch.manual_seed(0)
    network = task.build_model(args)
    dataset = task.dataset("train")
    batch = dataset.collater([dataset[index] for index in range(12)])
    return task, network, task.build_criterion(args), batch


def flatten_gradient(model):
    """Return the gradients of all parameters that have one, as one vector."""
    return torch.cat([p.grad.flatten() for p in model.parameters() if p.grad is not None])


def iterate_epochs(task, epoch_count=2, max_tokens=200, **iterator_options):
    """Yield the batches of each epoch, requesting the iterator per epoch as the trainer does."""
    for epoch in range(1, epoch_count + 1):
        iterator = task.get_batch_iterator(
            task.dataset("train"), max_tokens=max_tokens, epoch=epoch, **iterator_options
        )
        yield [batch for batch in iterator.next_epoch_itr() if batch]


def collect_sentences(batches, view="noisy", input_name="src_tokens"):
    """Map each sentence's index to its token ids without padding."""
    return {
        index: [token for token in row if token != _PAD_ID]
        for batch in batches
        for index, row in zip(batch["id"].tolist(), batch[view][input_name].tolist(), strict=True)
    }

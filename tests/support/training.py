"""Trains tiny translation models with `fairseq-train`, and compares their checkpoints."""

import yaml

from tests.support.commands import run_command

TRANSFORMER_FLAGS = """--arch transformer --share-all-embeddings --dropout 0.1
    --encoder-layers 1 --encoder-embed-dim 16 --encoder-ffn-embed-dim 16 --encoder-attention-heads 2
    --decoder-layers 1 --decoder-attention-heads 2"""
LSTM_FLAGS = """--arch lstm --encoder-embed-dim 16 --decoder-embed-dim 16 --decoder-out-embed-dim 16
    --share-all-embeddings"""
CONVOLUTIONAL_FLAGS = """--arch fconv --encoder-embed-dim 16 --decoder-embed-dim 16
    --decoder-out-embed-dim 16 --encoder-layers [(16,3)] --decoder-layers [(16,3)]"""
COMMON_FLAGS = """--cpu --optimizer adam --lr 0.01 --max-tokens 300 --max-epoch 2 --num-workers 0
    --criterion label_smoothed_cross_entropy --label-smoothing 0.1 --log-format json"""


def build_train_command(
    data, save_dir, *flags, model=TRANSFORMER_FLAGS, task="translation_perturb"
):
    plugin_args = [] if task == "translation" else ["--user-dir fairseq_cwr"]
    common_args = ["--task", task, model, COMMON_FLAGS, "--save-dir", save_dir]
    return ["fairseq-train", data, *plugin_args, *common_args, *flags]


def run_training(data, save_dir, *flags, cwd=None, **options):
    return run_command(*build_train_command(data, save_dir, *flags, **options), cwd=cwd)


def format_rank_flags(rank, rendezvous_path):
    """Return the flags of one of two CPU ranks that synchronize through `rendezvous_path`."""
    return f"""--ddp-backend legacy_ddp --distributed-backend gloo --distributed-world-size 2
        --distributed-no-spawn --distributed-init-method file://{rendezvous_path}
        --distributed-rank {rank}"""


def write_hydra_config(directory, task, **common):
    """Write `directory`/run.yaml for a tiny Transformer that saves to `directory`/model."""
    stack_config = {"layers": 1, "embed_dim": 16, "ffn_embed_dim": 16, "attention_heads": 2}
    config = {
        "common": {"cpu": True, **common},
        "task": task,
        "model": {"_name": "transformer", "encoder": stack_config, "decoder": stack_config},
        "criterion": {"_name": "cross_entropy"},
        "optimizer": {"_name": "adam"},
        "lr_scheduler": {"_name": "fixed"},
        "optimization": {"max_epoch": 0},
        "dataset": {"max_tokens": 300, "num_workers": 0},
        "checkpoint": {"save_dir": str(directory / "model")},
    }
    (directory / "run.yaml").write_text(yaml.safe_dump(config))


def load_checkpoint(path):
    import torch

    return torch.load(path, weights_only=False)


def have_equal_weights(first_save_dir, second_save_dir):
    """Return whether the last checkpoints of two runs hold bitwise equal weights."""
    first, second = (
        load_checkpoint(save_dir / "checkpoint_last.pt")["model"]
        for save_dir in (first_save_dir, second_save_dir)
    )
    assert first.keys() == second.keys()
    return all(first[name].equal(second[name]) for name in first)

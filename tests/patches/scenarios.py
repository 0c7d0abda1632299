"""One scenario for each patch, named after it, which raises if the patch is missing.

python -m tests.patches.scenarios WORK_DIRECTORY

This runs each scenario in a process of its own, without its patch and then with it, and writes each
run's traceback to WORK_DIRECTORY/outcomes.json. fairseq must not be imported at module level.
"""

import contextlib
import importlib
import io
import json
import multiprocessing
import shlex
import shutil
import sys
import traceback
import warnings
from argparse import Namespace
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch

from fairseq_cwr import InputError, patches
from tests.support.stored import OFFICIAL_CHECKPOINT, STORED_CHECKPOINT, STORED_DIRECTORY

PLUGIN_FLAGS = "--user-dir fairseq_cwr --task translation_perturb"
TRAINING_FLAGS = """--arch lstm --encoder-embed-dim 8 --decoder-embed-dim 8 --cpu --optimizer sgd
    --decoder-out-embed-dim 8 --max-tokens 300 --num-workers 0 --max-update 1"""


def run_fairseq_command(name, flags):
    sys.argv = [name, str(STORED_DIRECTORY / "bin"), *shlex.split(flags)]
    importlib.import_module(f"fairseq_cli.{name}").cli_main()


def provide_missing_type():
    from fairseq.dataclass.configs import OptimizationConfig

    assert OptimizationConfig()._get_default("update_freq") == [1]


def provide_jit_script():
    from fairseq.models.model_utils import coalesce

    assert coalesce(None, torch.ones(1)).item() == 1


def defer_metric_imports():
    from fairseq.criterions.sentence_prediction import acc_and_f1

    assert "sklearn" not in sys.modules, "imported eagerly"
    assert acc_and_f1(np.array([1, 0]), np.array([1, 1]))["f1"] == pytest.approx(2 / 3)


def select_trainer_class():
    from fairseq.trainer import Trainer

    class TaskTrainer(Trainer):
        pass

    task = Namespace(get_trainer_class=lambda: TaskTrainer)
    with mock.patch.object(Trainer, "__init__", return_value=None):
        assert type(Trainer(None, task)) is TaskTrainer, "base class"
        assert type(Trainer(None, Namespace())) is Trainer


def unwrap_optional_types():
    from fairseq import options

    assert options.get_training_parser().parse_args(["--max-tokens", "7"]).max_tokens == 7


def fix_hydra_help():
    from fairseq_cli.hydra_train import hydra

    assert "--shell-completion" in hydra._internal.utils.get_args_parser().format_help()


def silence_hydra_warnings():
    from fairseq.dataclass.utils import convert_namespace_to_omegaconf

    with warnings.catch_warnings(action="error", category=UserWarning):
        assert convert_namespace_to_omegaconf(Namespace(seed=7)).common.seed == 7


def print_input_errors():
    importlib.import_module("fairseq_cli.train")
    with contextlib.redirect_stderr(io.StringIO()) as stderr:
        sys.excepthook(InputError, InputError("Cause."), None)
    assert stderr.getvalue() == "fairseq_cwr: error: Cause.\n", "default hook"


def allow_checkpoint_types():
    from fairseq import checkpoint_utils

    assert checkpoint_utils.load_checkpoint_to_cpu(str(STORED_CHECKPOINT))["model"]


def copy_atomically():
    from fairseq import checkpoint_utils

    def write_partially(source, destination):
        Path(destination).write_text("n")
        raise OSError("No space left on device")

    Path("new.pt").write_text("new")
    Path("last.pt").write_text("old")
    with mock.patch("shutil.copyfile", write_partially), pytest.raises(OSError, match="space"):
        checkpoint_utils.PathManager.copy("new.pt", "last.pt", overwrite=True)
    assert Path("last.pt").read_text() == "old", "truncated"


def migrate_checkpoints():
    from fairseq import checkpoint_utils

    overrides = {"data": str(STORED_DIRECTORY / "bin")}
    assert checkpoint_utils.load_model_ensemble([str(OFFICIAL_CHECKPOINT)], overrides)[0]


def guard_resume():
    run_fairseq_command("train", TRAINING_FLAGS)
    with contextlib.suppress(SystemExit):
        run_fairseq_command("train", TRAINING_FLAGS)
    state = torch.load("checkpoints/checkpoint_last.pt")
    assert state["optimizer_history"][-1]["num_updates"] == 1, "trained further"


def keep_last_batch():
    from fairseq.data import data_utils

    batches = data_utils.batch_by_size(range(21), lambda _: 1, None, None, 16, 8)
    assert np.concatenate(batches).tolist() == list(range(21)), "dropped"


def is_fairseq_imported():
    return "fairseq" in sys.modules


def preload_loader_workers():
    multiprocessing.set_start_method("forkserver", force=True)
    run_fairseq_command("train", f"{TRAINING_FLAGS} --num-workers 1 --disable-validation")
    with ProcessPoolExecutor(1) as worker:
        assert worker.submit(is_fairseq_imported).result(), "not preloaded"


def allow_checkpoint_broadcast():
    from fairseq import checkpoint_utils
    from fairseq.distributed import utils

    def serialize_and_load(obj, *_):
        torch.save(obj, "message")
        return torch.load("message")

    state = checkpoint_utils.load_checkpoint_to_cpu(str(STORED_CHECKPOINT))
    with mock.patch.multiple(
        utils,
        get_rank=lambda _: 0,
        broadcast_tensors=lambda tensors, *_: tensors,
        _broadcast_object_slow=serialize_and_load,
    ):
        received = utils.broadcast_object(state, 0, None, torch.device("cpu"))
    torch.testing.assert_close(received["model"], state["model"])


def validate_before_start():
    with pytest.raises(InputError, match="--perturb-alpha"):
        run_fairseq_command("train", f"{PLUGIN_FLAGS} {TRAINING_FLAGS} --perturb-alpha 1")
    assert not Path("checkpoints").exists(), "started"


def list_task_flags():
    with contextlib.redirect_stdout(io.StringIO()) as stdout, pytest.raises(SystemExit):
        run_fairseq_command("train", f"--help {PLUGIN_FLAGS}")
    assert "--perturb-method" in stdout.getvalue(), "not listed"


def reject_training_flags():
    with pytest.raises(InputError, match="training only"):
        run_fairseq_command(
            "generate", f"{PLUGIN_FLAGS} --path {STORED_CHECKPOINT} --cpu --perturb-rate 0.2"
        )


def register_tasks_on_demand():
    from fairseq import checkpoint_utils

    assert checkpoint_utils.load_model_ensemble(
        [str(STORED_CHECKPOINT)], {"data": str(STORED_DIRECTORY / "bin")}
    )[0]


def record_data_identity():
    data = shutil.copytree(STORED_DIRECTORY / "bin", Path("bin"))
    run_fairseq_command("train", TRAINING_FLAGS)
    dictionary = data / "dict.en.txt"
    dictionary.write_bytes(b"\n".join(reversed(dictionary.read_bytes().splitlines())))
    from fairseq import checkpoint_utils

    with pytest.raises(InputError, match="are not the ones"):
        checkpoint_utils.load_model_ensemble(["checkpoints/checkpoint_last.pt"], {"data": "bin"})


def generate_with_stock_task(flags):
    with contextlib.redirect_stdout(io.StringIO()) as stdout:
        run_fairseq_command("generate", f"--path {STORED_CHECKPOINT} --cpu --num-workers 0 {flags}")
    return stdout.getvalue()


def decode_raw_text():
    assert "▁" not in generate_with_stock_task("--remove-bpe"), "pieces remain"


def score_raw_text():
    assert "tok:13a" in generate_with_stock_task(""), "scored pieces"


def resolve_user_dir():
    from fairseq import tasks, utils

    Path("fairseq_cwr").mkdir()  # As in the parent directory of a clone.
    utils.import_user_module(Namespace(user_dir="fairseq_cwr"))
    assert "translation_perturb" in tasks.TASK_REGISTRY


def get_patch_lists():
    return [*patches.DURING_IMPORT.values(), *patches.AFTER_IMPORT.values()]


def get_patch_names():
    return sorted({name.partition(".")[2] for names in get_patch_lists() for name in names})


def run_scenario(name, is_patched, directory):
    if not is_patched:
        for names in get_patch_lists():
            names[:] = [other for other in names if not other.endswith(f".{name}")]
    with contextlib.chdir(directory):
        try:
            globals()[name]()
        except BaseException:
            Path("traceback").write_text(traceback.format_exc())
        else:
            Path("traceback").write_text("")


def run_in_child(name, is_patched, work_directory):
    directory = work_directory / f"{name}-{is_patched}"
    directory.mkdir()
    process = multiprocessing.get_context("fork").Process(
        target=run_scenario, args=(name, is_patched, directory)
    )
    process.start()
    process.join()
    return (directory / "traceback").read_text()


def main(work_directory):
    names = get_patch_names()
    unpatched, patched = {}, {}
    for outcomes in (unpatched, patched):
        name = "defer_metric_imports"
        outcomes[name] = run_in_child(name, outcomes is patched, work_directory)
    # Each remaining child saves seconds by inheriting these.
    for module in ("hydra", "sacrebleu", "scipy.stats", "sklearn.metrics", "torch._dynamo"):
        importlib.import_module(module)
    for outcomes in (unpatched, patched):
        for name in sorted(set(names) - set(outcomes)):
            outcomes[name] = run_in_child(name, outcomes is patched, work_directory)
        importlib.import_module("fairseq_cli.train")
    (work_directory / "outcomes.json").write_text(json.dumps([unpatched, patched]))


if __name__ == "__main__":
    main(Path(sys.argv[1]))

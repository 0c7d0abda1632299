import shutil

import pytest

from tests.support.toy_language import TOY_TRAINING_FLAGS, prepare_toy_data
from tests.support.training import run_training


@pytest.fixture(scope="session")
def trained_model(tmp_path_factory):
    """The --save-dir of a model trained on the toy language, beside its data-bin `bin`."""
    directory = tmp_path_factory.mktemp("trained")
    prepare_toy_data(directory / "bin", 600)
    flags = TOY_TRAINING_FLAGS, "--max-epoch 40 --save-interval 20 --validate-interval 20"
    # The data path is relative, and commands must resolve it from any working directory.
    run_training("bin", directory / "model", *flags, cwd=directory)
    return directory / "model"


@pytest.fixture(scope="session")
def bidirectional_run(trained_model):
    """A --save-dir with `399.pt`, `400.pt`, the last bidirectional checkpoint, and `401.pt`."""
    data, save_directory = trained_model.parent / "bin", trained_model.parent / "bidirectional"
    flags = """--bidirectional-updates 400 --max-epoch 0 --max-tokens 600 --save-interval 1000
        --validate-interval 1000 --store-ema --max-update"""
    for update_count in 399, 400, 401:
        run_training(data, save_directory, TOY_TRAINING_FLAGS, flags, update_count)
        shutil.copy(save_directory / "checkpoint_last.pt", save_directory / f"{update_count}.pt")
    return save_directory

"""Default rates that are specific to translation, and the runs and studies that predate them."""

import pytest

from fairseq_cwr.experiment import planning
from fairseq_cwr.methods import METHODS
from fairseq_cwr.tasks.config import NoiseConfig, NoiseSettings
from tests.support.commands import run_expecting_error
from tests.support.in_process import setup_task
from tests.support.studies import make_corpus_config, plan_config, write_config
from tests.support.training import build_train_command, have_equal_weights, run_training

SAPN_FLAGS = "--embed-noise sapn"


def test_cwr_l_and_sapn_have_lower_default_rates_in_translation_only(data_bin):
    assert setup_task(data_bin)[0].settings.values.perturb_rate == 0.1
    assert NoiseSettings(NoiseConfig()).values.perturb_rate == 0.2
    assert setup_task(data_bin, SAPN_FLAGS)[0].settings.values.embed_noise_rate == 0.05
    assert NoiseSettings(NoiseConfig(embed_noise="sapn")).values.embed_noise_rate == 0.3
    assert setup_task(data_bin, "--embed-noise rpn")[0].settings.values.embed_noise_rate == 0.3


@pytest.mark.e2e
def test_resumed_run_keeps_former_default_rate_and_no_other(data_bin, tmp_path):
    former_flags = f"{SAPN_FLAGS} --embed-noise-rate 0.3"
    run_training(data_bin, tmp_path / "uninterrupted", former_flags, "--max-epoch 3")
    run_training(data_bin, tmp_path / "resumed", former_flags, "--max-epoch 1")
    for limit_flags in "--max-epoch 2", "--max-epoch 3":
        result = run_training(data_bin, tmp_path / "resumed", SAPN_FLAGS, limit_flags)
        assert "keeping the run's --embed-noise-rate 0.3" in result.stdout
    assert have_equal_weights(tmp_path / "uninterrupted", tmp_path / "resumed")

    run_training(data_bin, tmp_path / "other", SAPN_FLAGS, "--embed-noise-rate 0.2 --max-epoch 1")
    command = build_train_command(data_bin, tmp_path / "other", SAPN_FLAGS)
    assert "--embed-noise-rate 0.2" in run_expecting_error(*command)


def test_study_keeps_former_default_rate_where_it_has_runs(raw_corpus, tmp_path, monkeypatch):
    systems = {"sapn": None, "explicit": {"method": "sapn", "rates": 0.05}}
    config_path = write_config(tmp_path, make_corpus_config(raw_corpus), systems=systems)

    def plan_settings():
        return [entry.settings[0] for entry in plan_config(config_path).entries]

    default, explicit = plan_settings()
    assert (default.key, default.flags) == (explicit.key, explicit.flags)
    with monkeypatch.context() as patch:
        patch.setattr(planning, "find_translation_rate_methods", lambda flags: {})
        former, _ = plan_settings()
    assert former.key != default.key
    (tmp_path / "out" / "runs" / f"{former.key}-seed1").mkdir(parents=True)
    kept, _ = plan_settings()
    assert kept.key == former.key
    assert kept.flags == former.flags | {"--embed-noise-rate": (str(METHODS["sapn"].default_rate),)}

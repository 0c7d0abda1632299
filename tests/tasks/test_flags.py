"""Validation of the noise flags, by `NoiseSettings` and by `fairseq-train`."""

import pytest

from fairseq_cwr import InputError
from fairseq_cwr.flag_names import format_flags
from fairseq_cwr.tasks.config import NoiseConfig, NoiseSettings
from tests.support.commands import run_command, run_expecting_error
from tests.support.training import build_train_command


@pytest.mark.parametrize(
    ("config_values", "expected"),
    [
        ({}, "--perturb-method cwr-l --perturb-rate 0.2"),
        ({"perturb_rate": 0}, "--perturb-method none"),
        ({"perturb_method": "sr"}, "--perturb-method sr --perturb-alpha 0.5"),
        ({"freelb_steps": 3}, "--perturb-method none --freelb-steps 3"),
        (
            {"embed_noise": "rpn", "embed_noise_only": True},
            "--perturb-method none --embed-noise rpn --embed-noise-rate 0.3 --embed-noise-only",
        ),
    ],
)
def test_settings_record_contains_effective_flags(config_values, expected):
    assert format_flags(NoiseSettings(NoiseConfig(**config_values)).to_record()) == expected


@pytest.mark.parametrize(
    ("config_values", "message"),
    [
        ({"perturb_target_rate": -0.1}, "--perturb-target-rate must be between 0 and 1"),
        ({"perturb_alpha": 0}, "--perturb-alpha must be above 0"),
        ({"embed_noise": "gauss"}, "Unknown --embed-noise 'gauss'"),
        ({"perturb_method": "sr", "perturb_target_rate": 0.1}, "effective method is sr"),
        ({"embed_noise_steps": 3}, "--embed-noise-steps needs --embed-noise"),
        ({"embed_noise": "rpn", "embed_noise_steps": 0}, "at least 1"),
        ({"embed_noise": "sapn", "embed_noise_scope": "sentence"}, "needs --embed-noise rpn"),
        ({"embed_noise": "rpn", "perturb_rate": 0.1}, "--perturb-rate needs --perturb-method wd,"),
        ({"freelb_max_norm": 1}, "--freelb-max-norm needs --freelb-steps"),
        ({"freelb_steps": -1}, "steps must be at least 1, not -1"),
        ({"consistency_weight": -1}, "0 or more"),
        ({"consistency_weight": 1, "freelb_steps": 3}, "does not combine with --freelb-steps"),
        (
            {"consistency_weight": 1, "embed_noise": "rpn", "embed_noise_steps": 2},
            "does not combine with --embed-noise-steps",
        ),
    ],
)
def test_settings_reject_invalid_flags_with_reason(config_values, message):
    with pytest.raises(InputError, match=message):
        NoiseSettings(NoiseConfig(**config_values))


@pytest.mark.e2e
@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--perturb-rate 1.5", "--perturb-rate must be between 0 and 1, not 1.5."),
        ("--perturb-method cwrl", "Unknown --perturb-method 'cwrl': choose from none, sr,"),
        ("--perturb-protect zebra", "Cannot protect 'zebra'"),
        ("--max-source-positions 8", "exceed the limit"),
        ("--max-tokens 8", "125 of 125 sentences, first line 1, exceed the limit of (8, 8) tokens"),
        ("--max-tokens-valid 8", "do not fit in --max-tokens 8"),
        ("--valid-subset dev --ignore-unused-valid-subsets", "Cannot load dev"),
        (
            "--consistency-weight 1 --criterion label_smoothed_cross_entropy_with_alignment",
            "--consistency-weight needs --criterion",
        ),
    ],
)
def test_fairseq_train_reports_invalid_input_in_one_line(data_bin, tmp_path, flags, message):
    assert message in run_expecting_error(*build_train_command(data_bin, tmp_path, flags))
    assert not list(tmp_path.glob("*.pt"))


@pytest.mark.e2e
@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--embed-noise rpn --perturb-rate 0.2", "--perturb-rate needs --perturb-method wd,"),
        ("--consistency-weight 1 --freelb-steps 2", "does not combine"),
        ("--fast-cpu --criterion label_smoothed_cross_entropy_with_alignment", "needs --criterion"),
        ("--perturb-method sr --load-alignments", "cannot use --load-alignments"),
    ],
)
def test_conflicting_flags_are_rejected_before_any_log_line(data_bin, tmp_path, flags, message):
    result = run_command(*build_train_command(data_bin, tmp_path, flags), check=False)
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (1, "", 1)
    assert message in result.stderr

import logging
import math

import pytest

from fairseq_cwr.experiment.config import ResourceConfig
from fairseq_cwr.experiment.launchers import LocalLauncher
from fairseq_cwr.experiment.run import record_validations
from fairseq_cwr.experiment.search import build_searches
from tests.support.studies import (
    make_corpus_config,
    plan_config,
    prepare_study,
    write_config,
    write_finished_run,
)


@pytest.fixture
def make_study(data_bin, tmp_path):
    def prepare(**keys):
        keys = {"systems": ["wr"], "rates": [0.1, 0.2, 0.3], "seeds": [7, 8]} | keys
        return prepare_study(write_config(tmp_path, {"data": str(data_bin)}, **keys))

    return prepare


@pytest.mark.parametrize(
    ("keys", "rate"), [({}, "0.2"), ({"choose_by": "loss"}, "0.3"), ({"metrics": "ter"}, "0.1")]
)
def test_search_runs_all_seeds_and_test_set_for_best_setting(make_study, keys, rate):
    study = make_study(**keys)
    trials = build_searches(study)[0].trials
    for trial, score, loss in zip(trials, (10, 30, 30), (5, 4, 3), strict=True):
        assert [(run.seed, run.test) for run in build_searches(study)[0].iter_runs()] == [
            (7, False)
        ] * 3
        write_finished_run(trial, score, loss)
    test_runs = [run for run in build_searches(study)[0].iter_runs() if run.test]
    assert [(run.setting.varied, run.seed) for run in test_runs] == [
        ({"--perturb-rate": rate}, seed) for seed in (7, 8)
    ]


def test_search_skips_diverged_trial_and_waits_for_failed_trial(make_study):
    study = make_study(choose_by="loss", test=False)
    diverged, good, failed = build_searches(study)[0].trials
    write_finished_run(diverged, loss=1, diverged=True)
    write_finished_run(good, loss=2)
    failed.directory.mkdir()
    failed.failure_file.write_text("out of memory")
    assert (failed.get_state(), build_searches(study)[0].selected_setting) == ("failed", None)
    write_finished_run(failed, loss=3)
    assert [(run.setting, run.test) for run in build_searches(study)[0].final_runs] == [
        (good.setting, False)
    ] * 2


def format_validation(update_count, loss):
    return f'{{"epoch": 1, "valid_loss": "{loss}", "valid_num_updates": "{update_count}"}}'


def test_curve_from_legacy_log_skips_repeated_and_truncated_lines(make_study):
    def format_line(update_count, loss):
        return f"today | INFO | valid | {format_validation(update_count, loss)}\n"

    run = build_searches(make_study())[0].trials[0]
    run.directory.mkdir(parents=True)
    truncated_line = format_line(15, 1)[:50] + "\n"
    run.log_file.write_text(
        format_line(5, 3) + format_line(10, 9) + truncated_line + format_line(10, 2)
    )
    assert [point["loss"] for point in run.read_curve()] == [3, 2]


def test_recorded_curve_extends_legacy_log_and_survives_truncated_write(make_study, caplog):
    caplog.set_level(logging.INFO)
    run = build_searches(make_study())[0].trials[0]
    run.directory.mkdir(parents=True)
    run.log_file.write_text(f"today | INFO | valid | {format_validation(5, 3)}\n")
    with record_validations(run):
        logging.getLogger("valid").info(format_validation(10, 9))
        logging.getLogger("train").info(format_validation(12, 8))
    run.log_file.unlink()
    with run.validations_file.open("a") as stream:
        stream.write('{"epoch": 1, "lo')
    assert [point["loss"] for point in run.read_curve()] == [3, 9]

    with record_validations(run):
        logging.getLogger("valid").info(format_validation(10, 2))
        logging.getLogger("valid").info(format_validation(15, "inf"))
    assert [point["loss"] for point in run.read_curve()] == [3, 2, math.inf]


def test_local_launcher_assigns_distinct_visible_gpus(raw_corpus, tmp_path, monkeypatch):
    visible_devices = []

    def submit_job(executor, worker, run, environment):
        visible_devices.append(environment["CUDA_VISIBLE_DEVICES"])
        return type("Job", (), {"job_id": str(len(visible_devices))})

    monkeypatch.setattr("submitit.LocalExecutor.submit", submit_job)
    monkeypatch.setattr("torch.cuda.device_count", lambda: 4)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2,3,6,7")
    launcher = LocalLauncher(ResourceConfig(processes=2), tmp_path / "jobs")
    [run] = build_searches(plan_config(write_config(tmp_path, make_corpus_config(raw_corpus))))[
        0
    ].final_runs
    second = launcher.submit_run(run, [launcher.submit_run(run, [])])
    launcher.submit_run(run, [second])
    assert (launcher.max_jobs, visible_devices) == (2, ["2,3", "6,7", "2,3"])

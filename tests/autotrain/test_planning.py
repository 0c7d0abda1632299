"""The choice of flags from the corpus, the machine and the time limit."""

import time
from pathlib import Path

import pytest

from fairseq_cwr.autotrain.data import CorpusSize, prepare_corpus
from fairseq_cwr.autotrain.machine import Machine
from fairseq_cwr.autotrain.options import TrainOptions, parse_overrides
from fairseq_cwr.autotrain.planning import Planner, plan_baseline, select_architecture_flags
from fairseq_cwr.corpus.prepare import PrepareOptions
from fairseq_cwr.errors import InputError
from fairseq_cwr.experiment.config import read_config
from fairseq_cwr.experiment.recommended import build_recommended_flags
from fairseq_cwr.textfile import write_lines


def make_options(flags="", **options):
    overrides = parse_overrides(flags.split())
    return TrainOptions({}, PrepareOptions("de", "en"), Path(), overrides=overrides, **options)


def make_planner(pair_count=10_000, has_gpu=False, architecture=None, **options):
    corpus = CorpusSize(pair_count, 18 * pair_count, 9000, 9000, 4000, True)
    return Planner(make_options(**options), corpus, Machine(has_gpu, 1), architecture)


def plan_model(pair_count=10_000, minutes=None, flags="", has_gpu=False, size=None, **options):
    planner = make_planner(pair_count, has_gpu, flags=flags, size=size)
    return planner.plan_model(minutes and time.monotonic() + 60 * minutes, **options)


def get_width(model):
    return int(model.flags["--encoder-embed-dim"][0])


@pytest.mark.parametrize("pair_count", [50, 1000, 10_000, 200_000, 2_000_000])
def test_plan_has_recipe_and_short_warmup(pair_count):
    model = plan_model(pair_count)
    (schedule,) = model.schedules
    flags = model.flags | schedule.to_flags()
    assert flags.items() >= build_recommended_flags(schedule.total_updates).items()
    assert 0 < schedule.warmup_updates <= schedule.total_updates / 10
    assert schedule.total_updates / int(flags["--save-interval-updates"][0]) <= 20


@pytest.mark.parametrize(
    ("name", "pair_count", "token_count"),
    [
        ("multi30k", 10_000, 161_000),
        ("ted_en_vi", 10_000, 292_000),
        ("ted_de_en", 46_498, 1_350_000),
    ],
)
@pytest.mark.parametrize("has_gpu", [True, False])
def test_default_plan_has_flags_of_measured_recipe(name, pair_count, token_count, has_gpu):
    config = read_config(Path(__file__).parents[2] / "configs" / f"recommended_{name}.yaml")
    expected = config.flags | config.systems["recommended"].flags
    del expected["--validate-interval"], expected["--save-interval"], expected["--adam-betas"]
    corpus = CorpusSize(pair_count, token_count, 9000, 9000, 4000, True)
    model = Planner(make_options(), corpus, Machine(has_gpu, 1)).plan_model(None)
    assert expected.items() <= (model.flags | model.schedules[0].to_flags()).items()


def test_baseline_has_no_recipe_flag():
    flags = plan_baseline(plan_model()).flags
    assert flags.keys() & build_recommended_flags(1).keys() == {"--perturb-method"}


def test_short_time_limit_drops_recipe_and_compilation():
    model = plan_model(minutes=2)
    assert model.flags["--perturb-method"] == ("none",)
    assert "--consistency-weight" not in model.flags
    assert model.schedules[0].bidirectional_updates == 0
    assert "--packed-no-compile" in model.flags
    assert "--packed-no-compile" not in plan_model(minutes=20).flags
    assert "--consistency-weight" in plan_model(minutes=2, has_baseline=True).flags


def test_ample_time_limit_changes_nothing():
    assert plan_model(minutes=1000) == plan_model()


@pytest.mark.parametrize(
    ("options", "expected_width"),
    [
        ({}, 256),
        ({"size": "small"}, 128),
        ({"minutes": 500}, 256),
        ({"minutes": 200}, 128),
        ({"minutes": 30, "size": "large"}, 256),
        ({"minutes": 30, "has_gpu": True}, 256),
        ({"pair_count": 1499}, 128),
        ({"pair_count": 1499, "size": "large"}, 256),
        ({"pair_count": 1500}, 256),
        ({"pair_count": 200_000}, 256),
        ({"pair_count": 200_000, "minutes": 10}, 128),
    ],
)
def test_time_limit_selects_model_unless_size_does(options, expected_width):
    assert get_width(plan_model(**options)) == expected_width


def test_default_plan_for_few_pairs_is_longer_and_more_regularised_than_small():
    default, small = plan_model(1000), plan_model(1000, size="small")
    assert default.max_updates > 2 * small.max_updates
    assert float(default.flags["--dropout"][0]) > float(small.flags["--dropout"][0])
    assert plan_baseline(default).flags["--weight-decay"] == default.flags["--weight-decay"]
    assert "--weight-decay" not in small.flags
    assert "--weight-decay" not in plan_model(1000, minutes=3).flags


def test_back_translation_of_few_pairs_uses_large_model():
    planner = make_planner(1000, monolingual_path=Path("text.en"))
    assert get_width(planner.plan_model(None, is_reversible=True)) == 256


@pytest.mark.parametrize("size", ["small", "large"])
@pytest.mark.parametrize("minutes", [None, 200])
def test_fine_tuning_has_dropout_of_initial_model(size, minutes):
    initial = plan_model(size=size)
    planner = make_planner(architecture=select_architecture_flags(initial))
    model = planner.plan_model(minutes and time.monotonic() + 60 * minutes)
    assert model.flags["--dropout"] == initial.flags["--dropout"]


def test_only_unbounded_default_run_on_cpu_has_duration_note():
    assert "--size small" in make_planner().explain_long_run()
    for options in {"has_gpu": True}, {"max_minutes": 30}, {"size": "large"}, {"pair_count": 1000}:
        assert make_planner(**options).explain_long_run() is None


def test_overrides_replace_and_remove_flags():
    model = plan_model(flags="--perturb-method cwr-l --store-ema false --max-update 400 --lr 0.1")
    assert "--store-ema" not in model.flags
    assert model.flags["--perturb-method"] == ("cwr-l",)
    assert model.flags["--lr"] == ("0.1",)
    assert (model.schedules[0].total_updates, model.schedules[0].warmup_updates) == (400, 40)
    baseline = plan_baseline(model)
    assert baseline.flags["--lr"] == ("0.1",)
    assert baseline.flags["--perturb-method"] == ("none",)


@pytest.mark.parametrize(
    ("flags", "options", "message"),
    [
        ("--save-dir x", {}, "--save-dir is not accepted"),
        ("--max-update 0", {}, "--max-update must be an integer of at least 1"),
        ("second.tsv", {}, "Expected one corpus"),
        ("", {"max_minutes": float("nan")}, "--max-minutes must be a positive number"),
        ("--lr-scheduler fixed", {"max_minutes": 5}, "needs --lr-scheduler polynomial_decay"),
    ],
)
def test_invalid_options_are_rejected(flags, options, message):
    with pytest.raises(InputError, match=message):
        make_options(flags, **options)


def test_vocabulary_holds_large_character_set(tmp_path):
    characters = "".join(chr(0x4E00 + index) for index in range(3000))
    rows = (f"{characters[10 * row : 10 * row + 10]}\tThis is row {row}." for row in range(300))
    write_lines(tmp_path / "corpus.tsv", rows)
    prepare = PrepareOptions("xx", "en", allowed=["swapped"])
    options = TrainOptions({"train": tmp_path / "corpus.tsv"}, prepare, tmp_path)
    prepare_corpus(options, None, tmp_path / "data")
    assert (tmp_path / "data" / "dict.xx.txt").read_text(encoding="utf-8").count("\n") > 2400

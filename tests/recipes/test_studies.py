import os
import subprocess
import sys
from pathlib import Path

import pytest
import sacrebleu
import yaml

from fairseq_cwr.experiment import paper
from fairseq_cwr.experiment.config import read_config
from fairseq_cwr.experiment.corpora import prepare_corpus
from fairseq_cwr.experiment.planning import plan_study
from fairseq_cwr.experiment.recommended import RECOMMENDED_FLAGS, build_recommended_flags
from fairseq_cwr.experiment.report.corpus_results import collect_results
from fairseq_cwr.experiment.report.published import find_published_result
from fairseq_cwr.experiment.runner import check_study
from fairseq_cwr.experiment.search import build_searches
from fairseq_cwr.experiment.status import format_state_counts
from fairseq_cwr.experiment.study import Study
from fairseq_cwr.textfile import read_lines
from tests.support.iwslt_releases import (
    build_de_en_files,
    build_tgz,
    build_zh_en_files,
    fetch_text,
    write_files,
)

REPOSITORY = Path(__file__).parents[2]


def plan_config(config, root):
    return plan_study(read_config(config), config, root, root / "study")


@pytest.fixture
def plan_zh_en_recipe(tmp_path):
    def plan_recipe(*options):
        source = write_files(tmp_path / "in", build_zh_en_files())
        assert (
            fetch_text("iwslt15-zh-en", tmp_path / "iwslt15-zh-en", "--from", source, *options) == 0
        )
        return plan_config(tmp_path / "iwslt15-zh-en/study.yaml", tmp_path)

    return plan_recipe


def test_recipe_defaults_to_paper_setup_and_rates(plan_zh_en_recipe):
    study = plan_zh_en_recipe("--directions", "en-zh", "--methods", "none", "sr", "cwr")
    none, sr, cwr = (" ".join(s.final_runs[2].build_train_args()) for s in build_searches(study))
    for expected in ("-s en -t zh", "transformer_iwslt_de_en", "--max-epoch 50", "--seed 3"):
        assert expected in none
    assert "--perturb-method none" in none
    assert "--perturb-alpha 0.4" in sr
    assert "--perturb-rate 0.4" in cwr
    assert study.corpora["en-zh"].prepare == ["--vocab-size", "36000"]


def test_vocabulary_shrinks_to_fit_and_keeps_the_corpus_key(plan_zh_en_recipe, tmp_path):
    study, config = plan_zh_en_recipe(), tmp_path / "iwslt15-zh-en/study.yaml"
    corpus = study.corpora["zh-en"]
    prepare_corpus(study, corpus, read_config(config).corpora["zh-en"])
    assert 256 < len(read_lines(study.get_data_directory(corpus) / "dict.zh.txt")) < 400

    # The flags that version 0.1.0 wrote.
    config.write_text(config.read_text().replace(" --shrink-vocab --allow-misaligned", ""))
    assert read_config(config).corpora["zh-en"].prepare == ["--vocab-size", "36000"]
    assert plan_config(config, tmp_path) == study


def test_recipe_passes_token_flags_only_to_noisy_systems(plan_zh_en_recipe):
    study = plan_zh_en_recipe("--", "--max-epoch", "7", "--perturb-target-rate", "0.05")
    none, cwr_l = (entry.settings[0].flags for entry in study.entries)
    assert none["--max-epoch"] == cwr_l["--max-epoch"] == ("7",)
    assert "--perturb-target-rate" not in none
    assert cwr_l["--perturb-target-rate"] == ("0.05",)


def test_recipe_passes_method_flags_only_to_affected_methods(plan_zh_en_recipe):
    extra = "--", "--perturb-candidates", "lattice", "--perturb-protect", "x"
    study = plan_zh_en_recipe("--methods", "none", "wr", "cwr", "sr", *extra)
    check_study(study)
    flags = [entry.settings[0].flags for entry in study.entries]
    assert ["--perturb-candidates" in names for names in flags] == [False, False, True, False]
    assert ["--perturb-protect" in names for names in flags] == [False, True, True, True]


def test_published_consistency_systems_have_their_settings(plan_zh_en_recipe):
    study = plan_zh_en_recipe("--methods", "none", "r-drop", "simcut", "bi-simcut")
    check_study(study)
    none, *systems = (entry.settings[0].flags for entry in study.entries)
    r_drop, simcut, bi_simcut = (dict(flags.items() - none.items()) for flags in systems)
    assert r_drop == {"--consistency-weight": ("2.5",)}
    assert simcut == {
        "--perturb-method": ("wd",),
        "--perturb-rate": ("0.05",),
        "--perturb-target-rate": ("0.05",),
        "--consistency-weight": ("3",),
        "--consistency-form": ("one-way",),
    }
    assert bi_simcut == simcut | {"--bidirectional-updates": ("50000",)}


def test_recommended_system_uses_readme_flags_unless_overridden(plan_zh_en_recipe):
    study = plan_zh_en_recipe("--methods", "none", "recommended")
    check_study(study)
    none, recommended = (entry.settings[0].flags for entry in study.entries)
    added = [" ".join([name, *values]) for name, values in recommended.items() - none.items()]
    assert len(added) == 3
    assert set(added) == {"--consistency-weight 1", "--store-ema", "--bidirectional-updates 50000"}
    readme = (REPOSITORY / "README.md").read_text("utf-8")
    assert RECOMMENDED_FLAGS in readme

    study = plan_zh_en_recipe("--methods", "recommended", "--", "--consistency-weight", "4")
    changed = {"--consistency-weight": ("4",)}
    assert study.entries[0].settings[0].flags == recommended | changed


@pytest.mark.parametrize(
    ("options", "train_pair_count", "test_pair_count", "bleu"),
    [
        ([], 209_000, 1261, 21.56),
        (["--", "--fp16", "--lr", "0.0005"], 209_000, 1261, 21.56),
        (["--", "--max-epoch", "49"], 209_000, 1261, None),
        (["--", "--consistency-weight", "1"], 209_000, 1261, None),
        ([], 20_000, 1261, None),
        ([], 209_000, 1397, None),
    ],
)
def test_published_result_requires_paper_setup(
    plan_zh_en_recipe, monkeypatch, options, train_pair_count, test_pair_count, bleu
):
    study = plan_zh_en_recipe(*options)
    reference = study.get_reference_path(study.corpora["zh-en"], "test")
    write_files(reference.parent, {reference.name: "line\n" * test_pair_count})
    count_function = "fairseq_cwr.experiment.report.published._count_training_pairs"
    monkeypatch.setattr(count_function, lambda directory: train_pair_count)
    result = find_published_result(study, study.entries[1])
    assert (result and result.bleu) == bleu


def test_published_scores_match_paper_averages():
    averages = (25.99, 26.84, 26.72, 26.78, 26.15, 26.61, 26.86, 26.82, 26.99)
    for method, average in zip(paper.METHODS, averages, strict=True):
        scores = [result.bleu for (_, name), result in paper.PUBLISHED.items() if name == method]
        assert sum(scores) / 6 == pytest.approx(average, abs=0.0051)


def test_table_3_configs_match_recipes(plan_zh_en_recipe, tmp_path):
    recipe = plan_zh_en_recipe("--directions", "zh-en", "en-zh", "--methods", "all")
    for directory, language in (("iwslt14-de-en", "de"), ("iwslt15-vi-en", "vi")):
        names = [f"{s}.{side}" for s in ("train", "valid", "test") for side in (language, "en")]
        write_files(tmp_path / directory / "text", dict.fromkeys(names, "line\n"))
    fixed = plan_config(REPOSITORY / "configs/hiraoka_table3.yaml", tmp_path)
    search = plan_config(REPOSITORY / "configs/hiraoka_table3_search.yaml", tmp_path)

    def get_keys(study):
        return {setting.key for entry in study.entries for setting in entry.settings}

    assert get_keys(recipe) < get_keys(fixed) < get_keys(search)
    assert format_state_counts(build_searches(fixed)) == f"{6 * 9 * 3} runs: 162 waiting."
    assert (
        format_state_counts(build_searches(search)) == f"{6 * (3 + 8 * (9 + 2))} runs: 546 waiting."
    )
    for entry in fixed.entries:
        rates = [float(rate) for rate in entry.settings[0].varied.values()]
        method = entry.settings[0].flags["--perturb-method"][0]
        assert (rates or [None]) == [paper.PUBLISHED[entry.corpus, method].rate]


@pytest.mark.parametrize("name", ["multi30k", "ted_en_vi", "ted_de_en"])
def test_recommended_config_trains_recommended_flags(tmp_path, name):
    path = REPOSITORY / "configs" / f"recommended_{name}.yaml"
    (corpus,) = yaml.safe_load(path.read_text("utf-8"))["corpora"].values()
    for split in "train", "valid", "test":
        prefix = tmp_path / corpus[split]
        names = [f"{prefix.name}.{corpus[side]}" for side in ("source", "target")]
        write_files(prefix.parent, dict.fromkeys(names, "line\n"))
    study = plan_config(path, tmp_path)
    check_study(study)
    assert all(planned.lowercase for planned in study.corpora.values())
    ((setting,),) = (entry.settings for entry in study.entries if entry.system == "recommended")
    expected = build_recommended_flags(int(*setting.flags["--max-update"]))
    assert expected.items() <= setting.flags.items()


@pytest.mark.e2e
def test_recipe_script_runs_from_any_directory(tmp_path):
    (tmp_path / "de-en.tgz").write_bytes(build_tgz(build_de_en_files()))
    options = "--from de-en.tgz --small --bpe --directions en-de --methods wr -- --max-epoch 3"
    process = subprocess.run(
        [REPOSITORY / "scripts/iwslt14_de_en.sh", *options.split()],
        cwd=tmp_path,
        env=os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"},
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stdout + process.stderr
    [command] = [line for line in process.stdout.split("\n") if line.startswith("fairseq-train ")]
    assert "--perturb-rate 0.1" in command
    assert "--max-epoch 3" in command

    study = Study.read(tmp_path / "runs/iwslt14-de-en/study-bpe-small")
    [results] = collect_results(study)
    [run] = results.runs["wr"]
    [export_command] = [
        line for line in read_lines(run.log_file) if line.startswith("fairseq-cwr export")
    ]
    assert [Path(arg).name for arg in export_command.split() if arg.endswith(".pt")] == [
        "checkpoint3.pt",
        "checkpoint2.pt",
    ]
    references = read_lines(tmp_path / "runs/iwslt14-de-en/text-bpe-small/test.de")
    expected = sacrebleu.corpus_bleu(
        read_lines(run.get_output_path("test")), [references], tokenize="none"
    )
    assert results.get_score("wr", "bleu").score == pytest.approx(expected.score)
    assert "tok:none" in results.comparison.signatures["bleu"]

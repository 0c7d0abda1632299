"""The `robustness` command and a study's `robustness` key, against `translate` and sacrebleu."""

import csv
import json
from xml.etree import ElementTree

import pytest
import sacrebleu

from fairseq_cwr.cli import main
from fairseq_cwr.errors import InputError
from fairseq_cwr.experiment.robustness.conditions import CLEAN, Condition, translate_sources
from fairseq_cwr.experiment.search import build_searches
from fairseq_cwr.scoring import compare
from fairseq_cwr.textfile import read_lines, write_lines
from tests.support.commands import run_command, run_expecting_error
from tests.support.stored import STORED_ROOT
from tests.support.studies import plan_config, write_config
from tests.support.training import run_training

STORED = STORED_ROOT / "format-2"
MODELS = {"a": STORED / "export", "b": STORED / "bidirectional" / "ctranslate2"}
SOURCE, REFERENCE = STORED / "bin/test.zh", STORED / "bin/test.en"
FILE_FLAGS = f"--source {SOURCE} --ref {REFERENCE}"


def test_translate_sources_translates_each_new_line_once():
    calls, typo = [], Condition("typo", 0.1)
    sources = {CLEAN: ["a", "b", "a"], typo: ["a", "c", "c"], Condition("accents"): ["a", "b", "a"]}

    def translate(lines):
        calls.append(lines)
        return list(map(str.upper, lines))

    assert translate_sources(sources, translate)[typo] == ["A", "C", "C"]
    assert translate_sources(sources, translate, ["x", "y", "x"])[typo] == ["x", "C", "C"]
    assert calls == [["a", "b", "c"], ["c"]]


@pytest.mark.e2e
def test_robustness_matches_translate_sacrebleu_and_compare(tmp_path):
    pytest.importorskip("ctranslate2")
    models = [f"{name}={path}" for name, path in MODELS.items()]
    flags = f"{FILE_FLAGS} --rates 0.5 --resamples 200 --format json --out out --plot plot.svg"
    result = run_command("fairseq-cwr robustness", *models, flags, cwd=tmp_path)
    records = {(r["corruption"], r["system"], r["metric"]): r for r in json.loads(result.stdout)}
    assert {key[0] for key in records} == {
        "clean",
        "typo",
        "keyboard",
        "swap",
        "drop",
        "punctuation",
    }

    source = (tmp_path / "out/source/typo-0.5.txt").read_text(encoding="utf-8")
    outputs = {
        name: [run_command("fairseq-cwr translate", path, stdin=source).stdout.splitlines()]
        for name, path in MODELS.items()
    }
    assert [read_lines(tmp_path / "out/model2/typo-0.5.txt")] == outputs["b"]
    changed = list(map(str.__ne__, source.splitlines(), read_lines(SOURCE)))
    comparison = compare(outputs, REFERENCE, metrics=["bleu", "chrf"], resamples=200, force=True)
    for metric, score in ("bleu", sacrebleu.corpus_bleu), ("chrf", sacrebleu.corpus_chrf):
        record, clean = records["typo", "b", metric], records["clean", "b", metric]
        assert record["score"] == pytest.approx(
            score(outputs["b"][0], [read_lines(REFERENCE)]).score
        )
        assert record["loss"] == pytest.approx(clean["score"] - record["score"])
        assert record["loss"] > 0
        assert record["p_value"] == comparison["b"].scores[metric].difference.p_value
        assert record["changed_lines"] == sum(changed) / len(changed)
    labels = set(ElementTree.parse(tmp_path / "plot.svg").getroot().itertext())
    assert {"a", "b", "BLEU", "chrF", "keyboard", "punctuation"} <= labels


@pytest.mark.e2e
def test_robustness_table_omits_unchanged_text_and_ignores_case_of_lowercase_model(tmp_path):
    write_lines(tmp_path / "ref.en", map(str.capitalize, read_lines(REFERENCE)))
    flags = f"--source {SOURCE} --ref ref.en --corruptions accents,drop --rates 1 -m chrf"
    stdout = run_command("fairseq-cwr robustness", MODELS["a"], flags, cwd=tmp_path).stdout
    header, _, clean, drop, *_ = stdout.splitlines()
    assert "chrF on ref.en" in header
    translations = read_lines(STORED / "translations.en")
    score = sacrebleu.corpus_chrf(translations, [read_lines(REFERENCE)]).score
    assert clean.split() == ["clean", "export", "0%", f"{score:.2f}"]
    assert drop.split()[:4] == ["drop", "100%", "export", "100%"]
    assert "since they change no line: accents." in stdout
    assert "case:lc" in stdout


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--rates 10", "at most 1, got 10"),
        ("--corruptions tpyo", "Unknown corruption 'tpyo'"),
        ("--corruptions accents --rates 0.1", "Rates apply only to"),
        ("--metric accuracy", "scores labels"),
        ("--tokenize words", "--tokenize must be one of"),
        ("--plot plot.gif", "must end in"),
        (f"--source {STORED}/bin/valid.zh", "has 13 lines but --ref"),
        (f"--out {STORED}", "is not an empty directory"),
    ],
)
def test_robustness_rejects_invalid_flag_before_loading_models(flags, message, capsys):
    assert main(["robustness", "missing.pt", *f"{FILE_FLAGS} {flags}".split()]) == 1
    assert message in capsys.readouterr().err


@pytest.mark.e2e
def test_robustness_rejects_models_of_different_directions(data_bin, tmp_path):
    run_training(data_bin, tmp_path, "--max-update 1")
    error = run_expecting_error("fairseq-cwr robustness", MODELS["a"], tmp_path, FILE_FLAGS)
    assert "translates xx-en, but" in error


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"robustness": {"rate": 0.1}}, "unknown key 'rate'; use rates"),
        ({"robustness": {"corruptions": "tpyo"}}, "robustness: Unknown corruption 'tpyo'"),
        ({"robustness": True, "task": "classification"}, "requires `task: translation`"),
    ],
)
def test_study_rejects_invalid_robustness(data_bin, tmp_path, keys, message):
    with pytest.raises(InputError, match=message):
        plan_config(write_config(tmp_path, {"data": str(data_bin)}, **keys))


@pytest.mark.e2e
def test_finished_study_gains_robustness_table_without_training(data_bin, tmp_path):
    corpus, keys = {"data": str(data_bin)}, {"decode": "--beam 1"}
    command = "fairseq-cwr experiment study.yaml --out out"
    write_config(tmp_path, corpus, robustness=False, **keys)
    run_command(command, cwd=tmp_path)
    robustness = {"corruptions": ["swap", "uppercase"], "rates": 0.5, "seed": 3}
    config = write_config(tmp_path, corpus, robustness=robustness, **keys)
    stdout = run_command(command, cwd=tmp_path).stdout
    assert "fairseq-train" not in stdout
    assert "Test BLEU on toy with a corrupted source" in stdout

    [run] = build_searches(plan_config(config))[0].final_runs
    flags = f"""--source {data_bin}/test.xx --ref {data_bin}/test.en --beam 1 --seed 3
        --corruptions swap,uppercase --rates 0.5 --format csv"""
    expected = run_command(
        "fairseq-cwr robustness", f"none={run.model_path}", flags
    ).stdout.splitlines()
    report = tmp_path / "out/report"

    def select_columns(lines):
        columns = "corruption", "system", "metric", "changed_lines", "score", "loss", "delta"
        return [[row[column] for column in columns] for row in csv.DictReader(lines)]

    assert len(expected) == 1 + 3 * 2
    assert select_columns(read_lines(report / "robustness.csv")) == select_columns(expected)
    assert f"| sacrebleu | {sacrebleu.__version__} |" in read_lines(report / "tables.md")
    assert (report / "robustness1.pdf").exists()

    write_config(tmp_path, corpus, **keys)
    assert "started: " not in run_command(command, cwd=tmp_path).stdout
    assert not list(report.glob("robustness*"))

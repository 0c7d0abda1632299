import base64
import csv
import json
import re
import shutil
import subprocess
from html.parser import HTMLParser
from statistics import mean, stdev
from xml.etree import ElementTree

import numpy as np
import pytest
import sacrebleu

from fairseq_cwr.cli import main
from fairseq_cwr.corpus.databin import DataBin
from fairseq_cwr.experiment.flags import parse_flags
from fairseq_cwr.experiment.paper import PublishedResult
from fairseq_cwr.experiment.report.corpus_results import collect_results
from fairseq_cwr.experiment.report.figures import (
    plot_loss_curves,
    plot_scores_by_rate,
    sample_replacement_lengths,
)
from fairseq_cwr.experiment.search import build_searches
from fairseq_cwr.scoring import compare
from fairseq_cwr.textfile import read_lines, write_lines
from tests.support.studies import (
    make_corpus_config,
    plan_config,
    prepare_study,
    write_config,
    write_finished_run,
)

MARKUP_NAME = "=<script>$x_1$ & 中|"


def corrupt_lines(lines, period):
    """Add errors to all lines except every `period`-th."""
    return [
        line.replace("the", "a") if index % period else line for index, line in enumerate(lines)
    ]


@pytest.fixture(scope="module")
def study(data_bin, tmp_path_factory):
    """A study with two complete systems, one with a diverged seed, and one not started."""
    systems = {
        "wr": {"rates": [0.1, 0.2]},
        "plain": "",
        MARKUP_NAME: {"method": "wr-l"},
        "late": "--lr 1",
    }
    keys = {"systems": systems, "seeds": [1, 2], "baseline": "plain", "title": MARKUP_NAME}
    config = write_config(tmp_path_factory.mktemp("report"), {"data": str(data_bin)}, **keys)
    study = prepare_study(config)
    references = read_lines(data_bin / "test.en")
    for trial, score in zip(build_searches(study)[0].trials, (11, 12), strict=True):
        write_finished_run(trial, score)
    wr, plain, markup, _ = build_searches(study)
    write_finished_run(wr.final_runs[0], 12, loss=4, test=references, seconds=60)
    write_finished_run(wr.final_runs[1], 14, loss=5, test=["x", *references[1:]], seconds=120)
    write_finished_run(plain.final_runs[0], 9, test=corrupt_lines(references, 5))
    write_finished_run(plain.final_runs[1], 9, test=corrupt_lines(references, 6))
    write_finished_run(markup.final_runs[1], test=corrupt_lines(references, 7))
    write_finished_run(markup.final_runs[0], diverged=True)
    assert main(["report", str(study.directory)]) == 0
    return study


def read_report_file(study, name):
    return (study.directory / "report" / name).read_text(encoding="utf-8")


def test_report_matches_sacrebleu_and_compare(study, data_bin):
    outputs = {
        search.entry.system: [
            run.get_output_path("test") for run in search.final_runs if run.is_done()
        ]
        for search in build_searches(study)[:2]
    }
    references = [read_lines(data_bin / "test.en")]
    scores = [sacrebleu.corpus_bleu(read_lines(path), references).score for path in outputs["wr"]]
    text = f"{mean(scores):.2f} ± {stdev(scores):.2f}"
    assert rf"\underline{{\textbf{{{mean(scores):.2f} $\pm$" in read_report_file(study, "bleu.tex")

    expected = compare({"plain": outputs["plain"], **outputs}, references)["wr"].scores["bleu"]
    delta, (low, high) = expected.difference.delta, expected.difference.interval
    p_value = expected.difference.p_holm
    cells = f"**{text}** † | {delta:+.2f} | ({low:+.2f}, {high:+.2f}) | {p_value:.4f}"
    tables = read_report_file(study, "tables.md")
    assert "| Corpus | System | Seeds | Test BLEU | Diff. | 95% CI | p |" in tables
    assert f"| toy (test) | wr | 2 | {cells} |" in tables
    row = next(csv.DictReader(read_report_file(study, "scores.csv").splitlines()))
    assert float(row["score"]) == pytest.approx(mean(scores))
    assert float(row["p_holm"]) == expected.difference.p_holm
    runs = list(csv.DictReader(read_report_file(study, "runs.csv").splitlines()))
    assert [run["test_bleu"] and float(run["test_bleu"]) for run in runs[:3]] == ["", *scores]


def test_report_shows_settings_time_and_missing_results(study):
    tables = read_report_file(study, "tables.md")
    for row in (r"| wr | 0.2\* |", "| wr | 13.00 ± 1.41 |", "| wr | 1.5 |", "| late | – |"):
        assert row in tables
    assert re.search(r"script.* \| \d+\.\d\d \(1/2\) \|", tables)
    assert re.search(r"Left out, since it diverged: toy, .*script.*, seed 1", tables)
    assert "paper" not in tables
    assert "9 runs: 1 diverged, 6 done, 2 waiting." in read_report_file(study, "index.html")


def test_report_shows_published_scores_in_separate_column(study, monkeypatch, tmp_path):
    def find_result(study, entry):
        return PublishedResult(34.68, 0.1) if entry.system == "wr" else None

    monkeypatch.setattr("fairseq_cwr.experiment.report.tables.find_published_result", find_result)
    copy = shutil.copytree(study.directory, tmp_path / "study")
    assert main(["report", str(copy)]) == 0
    tables = (copy / "report" / "tables.md").read_text(encoding="utf-8")
    assert "| p | Paper |" in tables
    assert re.search(r"\| wr \| 2 \| .* \| 34\.68 \|\n", tables)
    assert "(paper: 0.1)" in tables


def test_report_shows_corpus_sizes_and_flags(study):
    tables = read_report_file(study, "tables.md")
    assert "| toy | 125 | 13 | 21 |" in tables
    flags = dict(re.findall(r"\| (Training, .*?) \| (--.*) \|\n", tables))
    assert flags["Training, toy, wr"] == "--perturb-method wr --lr 0.01 --perturb-rate 0.2"
    run = build_searches(study)[0].final_runs[0]
    args = f"{flags['Training, all runs']} {flags['Training, toy, wr']}"
    assert parse_flags(args) == run.setting.flags


def test_samples_are_largest_gains_then_losses(data_bin, tmp_path):
    study = prepare_study(write_config(tmp_path, {"data": str(data_bin)}, systems=["none", "wr"]))
    references = read_lines(data_bin / "test.en")
    lengths = list(map(len, references))
    small_gain, large_gain, tiny_gain, loss = np.argsort(lengths)[-4:].tolist()
    baseline, system = list(references), list(references)
    baseline[small_gain], baseline[large_gain], system[loss] = (
        references[small_gain][9:],
        "x",
        "<b>",
    )
    baseline[tiny_gain] = references[tiny_gain][1:]
    for search, lines in zip(build_searches(study), (baseline, system), strict=True):
        write_finished_run(search.final_runs[0], test=lines)
    read_scores(study)
    tables, sources = read_report_file(study, "tables.md"), read_lines(data_bin / "test.xx")
    assert re.findall(r"\| (\d+) \| Source \|  \| (.*) \|", tables) == [
        (str(index + 1), sources[index]) for index in (large_gain, small_gain, loss)
    ]
    chrf = sacrebleu.sentence_chrf("<b>", [references[loss]]).score
    assert rf"|  | wr | {chrf:.1f} | \<b\> |" in tables
    assert "<b>" not in read_report_file(study, "index.html")


def test_insignificant_gain_is_not_bold(data_bin, bpe_data_bin, tmp_path, capsys):
    corpora = {"bpe": {"data": str(bpe_data_bin)}, "unigram": {"data": str(data_bin)}}
    config = write_config(tmp_path, None, corpora=corpora, systems=["none", "wr"], seeds=[1, 2])
    study, references = prepare_study(config), read_lines(data_bin / "test.en")
    for search in build_searches(study):
        for run in search.final_runs:
            count = 3 * run.seed + (search.entry.system == "none")
            write_finished_run(run, test=["x"] * count + references[count:])
    row = read_scores(study)["wr"]
    assert float(row["delta"]) > 0
    assert float(row["p_value"]) > 0.05
    assert "**" not in read_report_file(study, "tables.md")
    assert "Average BLEU" in read_report_file(study, "bleu-summary.tex")
    assert re.search(r"Seeds +Test BLEU +Diff\. +95% CI +p\n", capsys.readouterr().out)


def test_robustness_table_tests_only_systems_with_every_seed(data_bin, tmp_path):
    keys = {"systems": ["none", "wr", "wd"], "seeds": [1, 2]}
    robustness = {"corruptions": "swap", "rates": 0.1}
    config = write_config(tmp_path, {"data": str(data_bin)}, robustness=robustness, **keys)
    study, references = prepare_study(config), read_lines(data_bin / "test.en")
    baseline_scores = []
    for run in (run for search in build_searches(study) for run in search.final_runs):
        write_finished_run(run, test=references)
        lines = references
        if run.entry.system == "none":
            lines = corrupt_lines(references, 4 + run.seed)
            baseline_scores.append(sacrebleu.corpus_bleu(lines, [references]).score)
        outputs = {
            "changed_fractions": {"clean": 0, "swap 10%": 0.5},
            "translations": {"clean": references, "swap 10%": lines},
        }
        if (run.entry.system, run.seed) != ("wd", 2):
            run.robustness_file.write_text(json.dumps(outputs))
    assert read_scores(study)["wd"]["runs"] == "2"
    tables, loss = read_report_file(study, "tables.md"), 100 - mean(baseline_scores)
    score = f"{mean(baseline_scores):.2f} ± {stdev(baseline_scores):.2f}"
    assert f"| swap 10% | none | 50% | {score} | {loss:.2f} | {loss:.1f}% |" in tables
    assert f"| wr | 50% | **100.00 ± 0.00** † | 0.00 | 0.0% | +{loss:.2f} |" in tables
    assert "Omitted until every seed has a result: wd." in tables


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_latex_floats_compile_without_packages(study, tmp_path):
    floats = read_report_file(study, "tables.tex").replace("中", "")
    document = rf"\documentclass{{article}}\begin{{document}}{floats}\end{{document}}"
    (tmp_path / "paper.tex").write_text(document, encoding="utf-8")
    subprocess.run(["pdflatex", "-halt-on-error", "paper.tex"], cwd=tmp_path, check=True)


def test_page_escapes_names_and_is_self_contained(study):
    tags, texts, parser = [], [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.handle_data = texts.append
    parser.feed(read_report_file(study, "index.html"))
    assert MARKUP_NAME in texts
    assert not {tag for tag, _ in tags} & {"script", "link", "a"}
    images = [attributes["src"] for tag, attributes in tags if tag == "img"]
    svg_documents = [
        base64.b64decode(src.removeprefix("data:image/svg+xml;base64,")) for src in images
    ]
    assert len(svg_documents) == 4
    assert MARKUP_NAME in ElementTree.fromstring(svg_documents[2]).itertext()
    assert f"toy,'{MARKUP_NAME}," in read_report_file(study, "scores.csv")


def test_figures_plot_validation_data(study):
    rates = plot_scores_by_rate(collect_results(study)).axes[0].lines
    assert rates[0].get_xydata().tolist() == [[0.1, 11], [0.2, 12]]
    # The table of validation scores has the mean of the seeds, 12 and 14, and their deviation.
    assert rates[1].get_xydata().tolist() == [[0.2, 13]]
    assert [line.get_ydata()[0] for line in rates[2:4]] == pytest.approx([13 - 2**0.5, 13 + 2**0.5])
    assert list(rates[4].get_ydata()) == [9, 9]
    curve = plot_loss_curves(collect_results(study)).axes[0].lines[0]
    assert curve.get_xydata().tolist() == [[9, 6.5], [18, 4.5], [27, 5.5]]


def test_replacement_lengths_match_method_distributions(study, data_bin):
    distributions = sample_replacement_lengths(study, collect_results(study)[0])
    pieces = [piece for piece in DataBin(data_bin).pieces["xx"] if not piece.startswith("<")]
    lengths = np.array(list(map(len, pieces)))
    bins = np.minimum(lengths, 12) - 1
    poisson = np.array([1 / np.prod(np.arange(1.0, length + 1)) for length in lengths])
    for method, weights in (("wr", np.ones(len(pieces))), ("wr-l", poisson)):
        expected = np.bincount(bins, weights, minlength=12) / weights.sum()
        assert distributions[method][0] == pytest.approx(expected, abs=0.06)


def test_report_is_identical_after_move_and_rejects_newer_format(study, tmp_path, capsys):
    moved = shutil.copytree(study.directory, tmp_path / "moved", ignore=lambda *_: ["report"])
    assert main(["report", str(moved)]) == 0
    for path in (study.directory / "report").iterdir():
        assert (moved / "report" / path.name).read_bytes() == path.read_bytes(), path.name
    (moved / "study.json").write_text(json.dumps({"format": 3}))
    assert main(["report", str(moved)]) == 1
    assert "newer fairseq_cwr" in capsys.readouterr().err


@pytest.mark.parametrize("scored_count", [0, 2])
def test_report_omits_tests_until_baseline_has_result(study, tmp_path, capsys, scored_count):
    run_directories = [
        run.directory.name for search in build_searches(study) for run in search.iter_runs()
    ]
    ignored_names = (
        [run.directory.name for run in build_searches(study)[1].final_runs]
        if scored_count
        else [*run_directories, "data"]
    )
    moved = shutil.copytree(study.directory, tmp_path / "moved", ignore=lambda *_: ignored_names)
    assert main(["report", str(moved)]) == 0
    rows = list(csv.DictReader((moved / "report/scores.csv").read_text("utf-8").splitlines()))
    assert sum(bool(row["score"]) for row in rows) == scored_count
    assert not any(row["p_value"] for row in rows)
    assert ("Not tested until plain" in capsys.readouterr().out) == bool(scored_count)
    assert (moved / "report/rates.svg").exists() == bool(scored_count)


def read_scores(study):
    assert main(["report", str(study.directory)]) == 0
    return {
        row["system"]: row
        for row in csv.DictReader(read_report_file(study, "scores.csv").splitlines())
    }


@pytest.mark.parametrize(
    ("seeds", "diverged", "is_tested", "is_marked"),
    [
        (([1, 2, 3], [1, 2, 3]), None, True, True),
        (([1], [1]), None, True, False),
        (([1, 2, 3], [1]), None, True, False),
        (([1], [1, 2, 3]), None, True, False),
        (([1, 2, 3], [1, 2, 3]), "wr", False, False),
        (([1, 2, 3], [1, 2, 3]), "none", False, False),
    ],
)
def test_gain_is_marked_only_with_several_seeds_and_none_missing(
    data_bin, tmp_path, seeds, diverged, is_tested, is_marked
):
    systems = {"none": {"seeds": seeds[0]}, "wr": {"seeds": seeds[1]}}
    study = prepare_study(write_config(tmp_path, {"data": str(data_bin)}, systems=systems))
    references = read_lines(data_bin / "test.en")
    for search, lines in zip(
        build_searches(study), (corrupt_lines(references, 50), references), strict=True
    ):
        for run in search.final_runs:
            is_diverged = (search.entry.system, run.seed) == (diverged, 3)
            write_finished_run(
                run, test=[f"{lines[0]} {run.seed}", *lines[1:]], diverged=is_diverged
            )
    row = read_scores(study)["wr"]
    assert float(row["score"]) > 90
    assert (row["p_value"] != "") == is_tested
    assert not is_tested or float(row["p_value"]) < 0.05
    assert (row["significant"] == "True") == is_marked
    assert ("† |" in read_report_file(study, "tables.md")) == is_marked
    assert ('gain">' in read_report_file(study, "index.html")) == is_marked
    assert ("One seed:" in read_report_file(study, "tables.md")) == (is_tested and not is_marked)


def test_report_notes_average_of_too_few_checkpoints(data_bin, tmp_path):
    config = write_config(tmp_path, {"data": str(data_bin)}, average=10, seeds=[1, 2, 3])
    study, references = prepare_study(config), read_lines(data_bin / "test.en")
    complete, short, format_1 = build_searches(study)[0].final_runs
    for run, count in ((complete, 10), (short, 4), (format_1, None)):
        write_finished_run(run, test=references, averaged_count=count)
    format_1.log_file.write_text("fairseq-cwr export a/checkpoint2.pt a/checkpoint1.pt --out b\n")
    read_scores(study)
    notes = re.findall(r"Average of only (.*)\.", read_report_file(study, "tables.md"))
    assert notes == [f"{n} of 10 checkpoints: toy, none, seed {s}" for n, s in ((4, 2), (2, 3))]
    rows = csv.DictReader(read_report_file(study, "runs.csv").splitlines())
    assert [row["averaged_count"] for row in rows] == ["10", "4", "2"]


@pytest.mark.parametrize(
    ("flags", "unit"),
    [
        ("--vocab-size 420", None),
        ("--vocab-size 9000 --shrink-vocab", "pieces"),
        ("--vocab-size 50 --subwords subword-nmt", None),
        ("--vocab-size 9000 --subwords subword-nmt", "merges"),
    ],
)
def test_report_shows_vocabulary_size(raw_corpus, tmp_path, flags, unit):
    study = prepare_study(write_config(tmp_path, make_corpus_config(raw_corpus, prepare=flags)))
    read_scores(study)
    tables = read_report_file(study, "tables.md")
    dictionary = read_lines(study.get_data_directory(study.corpora["toy"]) / "dict.en.txt")
    assert f"| toy | {len(dictionary) + 4} |" in tables
    assert (f"{unit}, since --vocab-size 9000 does not fit" in tables) == bool(unit)
    assert ("does not fit" in tables) == bool(unit)


def test_format_1_study_keeps_tokenizer(raw_corpus, tmp_path):
    to_thai = {code: 0x0E01 + code - ord("a") for code in range(ord("a"), ord("z") + 1)}
    for path in raw_corpus.iterdir():
        lines = read_lines(path)
        is_target = path.suffix == ".en"
        write_lines(
            tmp_path / path.name, [line.translate(to_thai) if is_target else line for line in lines]
        )
    config = write_config(tmp_path, make_corpus_config(tmp_path))
    study, references = prepare_study(config), read_lines(tmp_path / "test.en")
    outputs = [line[:-3] for line in references]
    write_finished_run(build_searches(study)[0].final_runs[0], test=outputs)

    def assert_score(tokenizer):
        expected = sacrebleu.corpus_bleu(outputs, [references], tokenize=tokenizer).score
        assert float(read_scores(study)["none"]["score"]) == pytest.approx(expected)

    assert_score("char")
    record = json.loads((study.directory / "study.json").read_bytes()) | {"format": 1}
    del record["keep_checkpoints"], record["corpora"]["toy"]["pinned_tokenizer"]
    (study.directory / "study.json").write_text(json.dumps(record))
    assert_score("13a")
    plan_config(config).write()
    assert_score("13a")

"""Each output format, checked with a parser of that format where one exists."""

import csv
import io
import json
import shutil
import subprocess
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from rich.cells import cell_len

from fairseq_cwr import scoring
from fairseq_cwr.terminal import format_table
from tests.support.synthetic_outputs import BASELINE, BETTER, REFERENCE, SIMILAR, WORSE

BASE, GAIN, LOSS = '=1+1,"x"', r"[red]a|b_c*d* $\x$ <b>&amp;", "[1] 50% #{~^}--"


@pytest.fixture(scope="module")
def result():
    systems = {BASE: [BASELINE], GAIN: [BETTER], LOSS: [WORSE], "runs": [SIMILAR, BASELINE]}
    return scoring.compare(systems, [REFERENCE], metrics=["bleu", "ter"], resamples=200)


def format_score(result, name, key="bleu"):
    return f"{result[name].scores[key].score:.2f}"


def parse_markdown_cells(text):
    html = MarkdownIt().enable(["table", "strikethrough"]).render(text)
    return [list(row) for row in ElementTree.fromstring(f"<p>{html}</p>").iter("tr")]


def test_render_table_keeps_names_and_marks_only_gains(result):
    lines = scoring.render_table(result).splitlines()
    for line, system in zip(lines[2:], result.systems, strict=False):
        assert line.startswith(system.name)
        assert format_score(result, system.name) in line
        assert ("†" in line) == (system.name == GAIN)
    assert any("vary as much" in line for line in lines)


def test_render_terminal_aligns_columns_and_escapes_control_characters():
    rows = [[scoring.Cell(name), scoring.Cell("1.00")] for name in ("中文系统", "\x1b[2Ja\nb")]
    lines = scoring.Table(["System", "BLEU"], rows).render_terminal().splitlines()
    assert len(set(map(cell_len, lines))) == 1
    assert lines[-1].startswith(r"\x1b[2Ja\nb")


def test_format_table_ignores_markup_and_terminal_width(monkeypatch):
    monkeypatch.setenv("COLUMNS", "10")
    monkeypatch.setenv("FORCE_COLOR", "1")
    rows = [["[red]a[/red]", ":smile:", "1.00†"], ["b", "c", "22.00 "]]
    assert format_table(["Name", "Tag", "BLEU "], rows, left_columns=2).splitlines() == [
        "Name          Tag       BLEU",
        "-----------------------------",
        "[red]a[/red]  :smile:   1.00†",
        "b             c        22.00",
    ]


def test_render_markdown_keeps_names_and_bolds_best_score(result):
    rows = parse_markdown_cells(scoring.render_markdown(result))
    assert [row[0].text for row in rows] == ["System", BASE, GAIN, LOSS, "runs"] * 2
    bold = [strong.text for row in rows for cell in row for strong in cell.iter("strong")]
    assert bold == [format_score(result, GAIN), format_score(result, GAIN, "ter")]


def test_render_markdown_does_not_bold_insignificant_best_score():
    result = scoring.compare({"a": [BASELINE], "b": [SIMILAR]}, [REFERENCE], resamples=200)
    assert not result["b"].scores["bleu"].difference.significant
    assert "**" not in scoring.render_markdown(result)


@given(st.text("\\`*_[]()<>|~&$#!;a1:/", min_size=1))
def test_render_markdown_round_trips_any_name(name):
    [_, [cell]] = parse_markdown_cells(
        scoring.Table(["System"], [[scoring.Cell(name)]]).render_markdown()
    )
    assert cell.text == name


def test_render_latex_underlines_gains_and_escapes_names(result):
    latex = scoring.render_latex(result)
    assert rf"\underline{{\textbf{{{format_score(result, GAIN)}}}}}" in latex
    assert latex.count(r"\underline") == 2
    assert r"{[}1{]} 50\% \#\{\textasciitilde{}\textasciicircum{}\}-{}- &" in latex


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
def test_render_latex_compiles_without_packages(result, tmp_path):
    body = scoring.render_latex(result)
    source = rf"\documentclass{{article}}\begin{{document}}{body}\end{{document}}"
    (tmp_path / "table.tex").write_text(source, encoding="utf-8")
    command = ["pdflatex", "-interaction=nonstopmode", "table.tex"]
    assert subprocess.run(command, cwd=tmp_path, capture_output=True).returncode == 0


def test_csv_and_json_contain_same_exact_values(result):
    systems = json.loads(scoring.render_json(result))["systems"]
    rows = list(csv.DictReader(io.StringIO(scoring.render_csv(result))))
    assert [system["name"] for system in systems] == [BASE, GAIN, LOSS, "runs"]
    assert [row["system"] for row in rows] == [f"'{BASE}", GAIN, LOSS, "runs"] * 2
    assert (systems[0]["bleu"]["p_value"], rows[0]["p_value"]) == (None, "")
    difference = result[LOSS].scores["bleu"].difference
    assert float(rows[2]["delta"]) == systems[2]["bleu"]["delta"] == difference.delta < 0
    assert float(rows[2]["delta_interval_low"]) == difference.interval.low
    assert systems[2]["bleu"]["delta_interval"] == list(difference.interval)


@pytest.mark.parametrize("text", ["=A1", "+1", "-x", "@SUM(A1)", " =A1", "\t=A1", "\r=A1"])
def test_escape_csv_prevents_formulas(text):
    assert scoring.escape_csv(text)[0] in "'\\"


@pytest.mark.parametrize("render", scoring.RENDERERS.values())
def test_renderers_accept_single_system(render):
    comparison = scoring.compare({"only": [BASELINE]}, [REFERENCE], resamples=20)
    assert "only" in render(comparison)


def test_plot_shows_names_literally(result, tmp_path):
    scoring.plot_differences(result, tmp_path / "plot.svg")
    texts = set(ElementTree.parse(tmp_path / "plot.svg").getroot().itertext())
    assert {GAIN, LOSS, "BLEU difference", "TER difference (lower is better)"} <= texts


@pytest.mark.parametrize("suffix", ["pdf", "svg"])
def test_plot_is_reproducible(result, tmp_path, suffix):
    paths = [tmp_path / f"{name}.{suffix}" for name in ("first", "second")]
    for path in paths:
        scoring.plot_differences(result, path)
    assert paths[0].read_bytes() == paths[1].read_bytes()

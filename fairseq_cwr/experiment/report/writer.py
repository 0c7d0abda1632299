"""Write the files of a study's report: HTML, Markdown, LaTeX, CSV and figures.

The output is deterministic. N is the number of a corpus.

- `index.html`: everything, on one self-contained page.
- `tables.md`, `tables.tex`: all tables; in LaTeX, as floats with captions.
- `METRIC.tex`: scores and tests. With several corpora, `METRIC-summary.tex` has systems by corpora.
- `settings.tex`, `validation.tex`, `time.tex`: selected rates, validation scores, training minutes.
- `corpora.tex`, `vocabularies.tex`, `flags.tex`, `versions.tex`: the set-up.
- `samplesN.tex`: the lines with the largest gains and losses in chrF.
- `robustnessN-METRIC.tex`: scores under corruption.
- `scores.csv`, `runs.csv`, `robustness.csv`: full precision.
- `differences`, `robustnessN`, `rates`, `curves`, `lengths`: figures, as `.pdf` and `.svg`.
"""

import base64
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from warnings import catch_warnings, filterwarnings

from fairseq_cwr.atomic import write_text_atomically
from fairseq_cwr.errors import InputError
from fairseq_cwr.experiment.report import figures, tables
from fairseq_cwr.experiment.report.corpus_results import CorpusResults, collect_results
from fairseq_cwr.experiment.report.csv_rows import (
    iter_robustness_rows,
    iter_run_rows,
    iter_score_rows,
)
from fairseq_cwr.experiment.report.samples import build_sample_table
from fairseq_cwr.experiment.report.sections import ReportFigure, ReportTable
from fairseq_cwr.experiment.report.setup_tables import build_setup_tables
from fairseq_cwr.experiment.robustness.figure import plot_robustness
from fairseq_cwr.experiment.status import format_state_counts
from fairseq_cwr.experiment.study import Study
from fairseq_cwr.scoring import METRICS, escape_markdown
from fairseq_cwr.scoring.confusion import Floats
from fairseq_cwr.scoring.html_page import render_page
from fairseq_cwr.scoring.plot import save_figure, use_figure_style
from fairseq_cwr.scoring.table_formats import format_csv_records

#: Relative to the study's directory.
PAGE_PATH = Path("report", "index.html")

_METRIC_KEY = f"({'|'.join(map(re.escape, METRICS))})"
#: The files that only some reports have. One that an earlier report left is deleted.
_OPTIONAL_FILE = re.compile(
    rf"({_METRIC_KEY}(-summary)?|samples\d+|robustness\d+-{_METRIC_KEY}|versions)\.tex"
    r"|(differences|rates|curves|lengths|robustness\d+)\.(pdf|svg)|robustness\.csv"
)


def write_report(study: Study) -> tuple[list[ReportTable], list[str]]:
    """Write `report/` in the study's directory. Return its main tables and its warnings."""
    directory, corpora = study.directory / PAGE_PATH.parent, collect_results(study)
    warnings = [warning for results in corpora for warning in results.warnings]
    length_distributions = {}
    if study.get_data_directory(corpora[0].corpus).exists():
        try:
            length_distributions = figures.sample_replacement_lengths(study, corpora[0])
        except InputError as error:
            warnings.append(f"The figure of replacement lengths is omitted: {error}")

    with use_figure_style(), catch_warnings():
        # The browser renders the SVG text with its own fonts, which have the missing glyphs.
        filterwarnings("ignore", "Glyph .* missing")
        sections = list(filter(None, _iter_sections(study, corpora, length_distributions)))
        figure_paths = _write_figures(sections, directory)
    report_tables = [section for section in sections if isinstance(section, ReportTable)]
    texts = _render_tables(study.title, report_tables)
    run_rows = list(iter_run_rows(study, corpora))
    for name, rows in {
        "scores.csv": list(iter_score_rows(study, corpora)),
        "runs.csv": run_rows,
        "robustness.csv": list(iter_robustness_rows(corpora)),
    }.items():
        if rows:
            texts[name] = format_csv_records(rows)
    searches = [search for results in corpora for search in results.searches.values()]
    texts[PAGE_PATH.name] = render_page(
        __package__,
        study.title,
        progress=format_state_counts(searches),
        warnings=warnings,
        sections=sections,
        base64_svgs={
            path.stem: base64.b64encode(path.read_bytes()).decode()
            for path in figure_paths
            if path.suffix == ".svg"
        },
        runs=run_rows,
    )
    for name, text in texts.items():
        write_text_atomically(directory / name, text)
    for path in set(directory.iterdir()) - {*figure_paths, *map(directory.joinpath, texts)}:
        if _OPTIONAL_FILE.fullmatch(path.name):
            path.unlink()
    first_table, *other_tables = report_tables
    robustness_tables = (item for item in other_tables if item.file_stem.endswith("-bleu"))
    return [first_table, *robustness_tables], warnings


def _iter_sections(
    study: Study, corpora: Sequence[CorpusResults], length_distributions: Mapping[str, Floats]
) -> Iterator[ReportTable | ReportFigure | None]:
    """Yield the sections in the order of the page, with each figure below the table it draws."""
    first_table, *other_tables = tables.build_score_tables(study, corpora)
    yield first_table
    yield ReportFigure(
        "differences",
        "Differences from the baseline",
        "The differences and intervals of the table above. Filled: significant.",
        figures.plot_score_differences(corpora),
    )
    yield from other_tables
    for number, results in enumerate(corpora, start=1):
        if results.robustness:
            yield from tables.build_robustness_tables(results, f"robustness{number}")
            yield ReportFigure(
                f"robustness{number}",
                f"Scores on {results.title} with a corrupted source",
                "Mean and standard deviation over seeds, as in the tables.",
                plot_robustness(results.robustness, study.systems, results.split_title),
            )
        yield build_sample_table(study, results, f"samples{number}")
    yield tables.build_settings_table(study, corpora)
    yield tables.build_validation_table(corpora)
    yield ReportFigure(
        "rates",
        "Validation score against rate",
        "Filled markers, and dashed lines for systems without a rate: the mean and standard "
        "deviation in the table of validation scores. Hollow markers: the search, which has one "
        "seed. The rate of sr is its α.",
        figures.plot_scores_by_rate(corpora),
    )
    yield ReportFigure(
        "curves",
        "Validation curves",
        "The selected settings, as the mean over seeds. The earliest losses may be clipped.",
        figures.plot_loss_curves(corpora),
    )
    yield ReportFigure(
        "lengths",
        "Lengths of replacements",
        f"Sampled on the training input of {corpora[0].name}. Each column sums to 1. "
        "Lengths count characters, and the word boundary as one.",
        figures.plot_replacement_lengths(length_distributions),
    )
    yield tables.build_time_table(corpora)
    yield from build_setup_tables(study, corpora)


def _render_tables(title: str, report_tables: Sequence[ReportTable]) -> dict[str, str]:
    """Return by file name each table's `tabular`, and all tables as LaTeX floats and Markdown."""
    texts, floats, markdown = {}, [], [f"# {escape_markdown(title)}\n"]
    for item in report_tables:
        texts[f"{item.file_stem}.tex"] = item.table.render_latex()
        floats.append(item.table.render_latex_float(item.title, f"tab:{item.file_stem}"))
        markdown.append(f"## {escape_markdown(item.title)}\n\n{item.table.render_markdown()}")
    return texts | {"tables.tex": "\n".join(floats), "tables.md": "\n".join(markdown)}


def _write_figures(sections: Sequence[ReportTable | ReportFigure], directory: Path) -> list[Path]:
    """Write each figure that has data as PDF and SVG, and return the paths."""
    paths = []
    for section in sections:
        if isinstance(section, ReportFigure) and section.figure:
            for suffix in (".pdf", ".svg"):
                paths.append(directory / f"{section.file_stem}{suffix}")
                save_figure(section.figure, paths[-1])
    return paths

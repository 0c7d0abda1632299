"""Select the sentences on which a system's translation differs most from the baseline's."""

from statistics import median

from sacrebleu import CHRF

from fairseq_cwr.experiment.report.corpus_results import CorpusResults
from fairseq_cwr.experiment.report.sections import ReportTable
from fairseq_cwr.experiment.study import Study
from fairseq_cwr.scoring import Cell, Table
from fairseq_cwr.textfile import read_lines

#: The number of lines with the largest gains, and the number with the largest losses.
_SAMPLE_COUNT = 2


def build_sample_table(study: Study, results: CorpusResults, file_stem: str) -> ReportTable | None:
    """Return the lines with the largest gains and losses in chrF. None if no systems differ."""
    if study.task != "translation" or not results.tested_comparison:
        return None
    corpus, split = results.corpus, results.split
    sources = read_lines(study.get_source_path(corpus, split))
    references = read_lines(study.get_reference_path(corpus, split))
    outputs = {
        system.name: read_lines(results.runs[system.name][0].get_output_path(split))
        for system in results.tested_comparison.systems
    }
    # The score of a short line, such as "Thanks.", is too coarse to rank by.
    min_length, scorer = median(map(len, references)) / 2, CHRF(lowercase=corpus.lowercase)
    scores = {
        index: [scorer.sentence_score(text, [reference]).score for text in translations]
        for index, (reference, *translations) in enumerate(
            zip(references, *outputs.values(), strict=False)
        )
        if len(reference) >= min_length and len(set(translations)) > 1
    }
    rows = []
    for index in dict.fromkeys([*_rank_lines(scores, 1), *_rank_lines(scores, -1)]):
        texts = [("Source", "", sources[index]), ("Reference", "", references[index])]
        for (system, lines), score in zip(outputs.items(), scores[index], strict=True):
            texts.append((system, f"{score:.1f}", lines[index]))
        rows += [[Cell(str(index + 1)), *map(Cell, row)] for row in texts]
    if not rows:
        return None
    header = ["Line", "System", f"{results.split_title} chrF", "Text"]
    note = (
        "The largest gains of any system over the baseline in sentence-level chrF, then the "
        "largest losses, among lines of at least half the median length. First seed."
    )
    table = Table(header, rows, [note], left_columns=2, is_grouped=True, wraps_last_column=True)
    return ReportTable(file_stem, f"Sample translations of {results.title}", table)


def _rank_lines(scores: dict[int, list[float]], sign: int) -> list[int]:
    """Return the lines with the largest gains (`sign` 1) or losses (-1) against the first score."""
    deltas = {
        index: max(sign * (score - baseline) for score in others)
        for index, (baseline, *others) in scores.items()
    }
    ranked = sorted(deltas, key=deltas.__getitem__, reverse=True)
    return [index for index in ranked[:_SAMPLE_COUNT] if deltas[index] > 0]

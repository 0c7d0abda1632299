"""Build the tables that describe a study's set-up: corpora, vocabularies, flags and versions."""

import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path

from fairseq_cwr.corpus.databin import DataBin
from fairseq_cwr.corpus.labelled.data import LabelledData
from fairseq_cwr.corpus.preprocessing import Preprocessing
from fairseq_cwr.corpus.subwords import read_bpe_codes
from fairseq_cwr.errors import InputError
from fairseq_cwr.experiment.flags import Flags, get_flag_value, parse_flags, to_args
from fairseq_cwr.experiment.report.corpus_results import CorpusResults
from fairseq_cwr.experiment.report.sections import MISSING_VALUE, ReportTable
from fairseq_cwr.experiment.study import Corpus, Study
from fairseq_cwr.scoring import Cell, Table
from fairseq_cwr.textfile import iter_lines


def build_setup_tables(study: Study, corpora: Sequence[CorpusResults]) -> Iterator[ReportTable]:
    """Yield the tables of corpus sizes, vocabulary sizes, flags and any recorded versions."""
    yield ReportTable("corpora", "Corpus sizes", _build_corpus_table(study))
    yield ReportTable("vocabularies", "Vocabularies", _build_vocabulary_table(study))
    yield ReportTable("flags", "Flags", _build_flag_table(study, corpora))
    if (table := _build_version_table(corpora)).rows:
        yield ReportTable("versions", "Versions and hardware", table)


def _build_corpus_table(study: Study) -> Table:
    rows = []
    for name, corpus in study.corpora.items():
        references = (study.get_reference_path(corpus, split) for split in ("valid", "test"))
        counts = _count_training_examples(study, corpus), *map(_count_lines, references)
        rows.append(
            [Cell(name), *(Cell(f"{count:,}" if count else MISSING_VALUE) for count in counts)]
        )
    unit = "sentence pairs" if study.task == "translation" else "labelled texts"
    return Table(["Corpus", "Training", "Validation", "Test"], rows, [f"In {unit}, as prepared."])


def _count_training_examples(study: Study, corpus: Corpus) -> int:
    """Return the size of the training split, or 0 if its data is absent."""
    if study.task == "classification":
        return _count_lines(study.get_reference_path(corpus, "train"))
    try:
        data = DataBin(study.get_data_bin(corpus), corpus.source, corpus.target)
        return sum(map(len, data.iter_blocks("train", data.source)))
    except InputError:
        return 0


def _count_lines(path: Path) -> int:
    return sum(1 for _ in iter_lines(path)) if path.exists() else 0


def _build_flag_table(study: Study, corpora: Sequence[CorpusResults]) -> Table:
    """Return the flags of the selected settings. Each is in the most general row that has it."""
    flags = {
        (results.name, system): search.selected_setting.flags
        for results in corpora
        for system, search in results.searches.items()
        if search.selected_setting
    }
    shared_flags = _intersect_flags(list(flags.values()))
    rows = {f"Preparation, {name}": corpus.prepare for name, corpus in study.corpora.items()}
    rows["Training, all runs"] = to_args(shared_flags)
    for name in study.corpora:
        flags_by_system = {
            system: item for (corpus, system), item in flags.items() if corpus == name
        }
        corpus_flags = _intersect_flags(list(flags_by_system.values()))
        rows[f"Training, {name}"] = to_args(corpus_flags | dict.fromkeys(shared_flags))
        for system, system_flags in flags_by_system.items():
            rows[f"Training, {name}, {system}"] = to_args(
                system_flags | dict.fromkeys(corpus_flags)
            )
    rows["Decoding"] = study.decode
    seeds = sorted({seed for entry in study.entries for seed in entry.seeds})
    notes = ["The rows of training add up.", f"Seeds: {', '.join(map(str, seeds))}."]
    if study.average:
        notes.append(f"A model is the mean of its last {study.average} epochs' checkpoints.")
    if study.processes > 1:
        notes.append(f"Each run has {study.processes} data-parallel processes.")
    cells = [[Cell(scope), Cell(shlex.join(args))] for scope, args in rows.items() if args]
    return Table(["Step", "Flags"], cells, notes, wraps_last_column=True)


def _intersect_flags(flag_sets: Sequence[Flags]) -> Flags:
    """Return the flags that have the same values in all of `flag_sets`."""
    return {
        name: values
        for flags in flag_sets[:1]
        for name, values in flags.items()
        if all(other.get(name) == values for other in flag_sets)
    }


def _build_version_table(corpora: Sequence[CorpusResults]) -> Table:
    """Return every version and device with which a run of a selected setting was trained."""
    values: dict[str, set[str]] = {}
    searches = (search for results in corpora for search in results.searches.values())
    for run in (run for search in searches for run in search.final_runs):
        for attempt in run.read_attempts():
            hardware = {"device": attempt.device, "CPU threads": str(attempt.threads)}
            for name, value in (attempt.versions | hardware).items():
                values.setdefault(name, set()).add(value)
    rows = [[Cell(name), Cell(", ".join(sorted(items)))] for name, items in values.items()]
    return Table(["Component", "In training"], rows, left_columns=2)


def _build_vocabulary_table(study: Study) -> Table:
    rows = [
        [Cell(name), Cell(_describe_vocabulary(study, corpus) or MISSING_VALUE)]
        for name, corpus in study.corpora.items()
    ]
    notes = ["In pieces, special symbols included.", *describe_reduced_vocabularies(study)]
    return Table(["Corpus", "Size"], rows, notes)


def _describe_vocabulary(study: Study, corpus: Corpus) -> str | None:
    """Return the size in pieces, by language if they differ. None if the data-bin is absent."""
    try:
        if study.task == "classification":
            data = LabelledData(Path(study.get_data_bin(corpus)))
            if data.metadata.pretrained:
                return f"that of {data.metadata.pretrained}"
        return _format_sizes(_count_pieces(study, corpus))
    except InputError:
        return None


def describe_reduced_vocabularies(study: Study) -> Iterator[str]:
    """Yield a note for each corpus whose vocabulary is smaller than its --vocab-size."""
    for name, corpus in study.corpora.items():
        flags = parse_flags(corpus.prepare)
        if not (requested := get_flag_value(flags, "--vocab-size")):
            continue
        is_bpe = get_flag_value(flags, "--subwords") == "subword-nmt"
        try:
            sizes = (_count_merges if is_bpe else _count_pieces)(study, corpus)
        except InputError:
            continue
        if any(size < int(requested) for size in sizes.values()):
            yield (
                f"{name}: the vocabulary has {_format_sizes(sizes)} "
                f"{'merges' if is_bpe else 'pieces'}, since --vocab-size {requested} does not fit."
            )


def _count_pieces(study: Study, corpus: Corpus) -> dict[str, int]:
    if study.task == "classification":
        return {"text": len(LabelledData(Path(study.get_data_bin(corpus))).tokenizer.pieces)}
    data = DataBin(study.get_data_bin(corpus), corpus.source, corpus.target)
    return {language: len(pieces) for language, pieces in data.pieces.items()}


def _count_merges(study: Study, corpus: Corpus) -> dict[str, int]:
    directory = study.get_data_directory(corpus)
    preprocessing = Preprocessing.read(directory)
    # The first line of a codes file is the version, not a merge.
    return {
        language: len(read_bpe_codes(directory / str(config.model))) - 1
        for language, config in (preprocessing.languages if preprocessing else {}).items()
    }


def _format_sizes(sizes: dict[str, int]) -> str:
    if len(set(sizes.values())) == 1:
        return f"{min(sizes.values()):,}"
    return " and ".join(f"{size:,} ({language})" for language, size in sizes.items())

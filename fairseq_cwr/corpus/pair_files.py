"""Read sentence pairs from a file of any supported format, or from the prefix of two files.

In a table, rows without either text, a title and repeated headers are skipped. A line break in a
cell becomes a space. A row with too few cells has an empty text, and one with too many is an error.
A TMX unit that lacks a language has an empty text.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

from fairseq_cwr.corpus.column_names import (
    ColumnNames,
    SideIndices,
    contradicts_side,
    is_column_name,
)
from fairseq_cwr.corpus.formats.columns import format_columns, normalize_name, require_column
from fairseq_cwr.corpus.formats.delimited import (
    SAMPLE_ROW_COUNT,
    DelimitedFile,
    Row,
    find_modal_width,
    get_cell,
)
from fairseq_cwr.corpus.formats.detection import (
    FileFormat,
    detect_format,
    find_data_file,
    get_suffix,
    list_zip_members,
)
from fairseq_cwr.corpus.formats.records import format_value, iter_records
from fairseq_cwr.corpus.formats.tmx import iter_translation_units
from fairseq_cwr.corpus.parallel import Pair, has_language_file, iter_line_pairs, read_pairs
from fairseq_cwr.errors import InputError
from fairseq_cwr.textfile import InputPath

_FLAG = "--columns"
#: A number, a date, an id such as doc7-12, or a URL.
_METADATA_CELL = re.compile(r"[\W\d_]*|[!-~]*\d[!-~]*|\w+://\S*")
_NUMBER_CELL = re.compile(r"[-+]?\d[\d.,]*")
#: A column with fewer distinct values per row is a category, such as a domain or a language code.
_MIN_DISTINCT_FRACTION = 0.1


@dataclass(frozen=True)
class TableLayout:
    """What is not inferred about the layout of a file with both languages."""

    #: The source's and the target's column: a case-insensitive name or a 1-based number.
    columns: tuple[str, str] | None = None
    #: Whether a CSV or TSV file has a header. None infers it.
    header: bool | None = None
    #: "csv", "literal", or "auto" to infer the quoting from the file.
    quotes: str = "auto"


class PairFile(NamedTuple):
    """The pairs of one input."""

    #: Can be iterated once. For two files of lines, it reads them lazily.
    pairs: Iterable[Pair]
    #: Which columns were read, as a sentence. None for two files of lines.
    description: str | None = None


def read_pair_file(
    path: str | Path, languages: tuple[str, str], layout: TableLayout | None = None
) -> PairFile:
    """Return the pairs of `path`, in order and including those with a blank side.

    Args:
        path: The prefix of `path.SOURCE` and `path.TARGET`; a TSV, CSV, JSON Lines, Parquet or TMX
            file, which may be compressed; or a zip archive of two files or of one such file.
        languages: The source and the target language.
        layout: Overrides what is inferred from a file with both languages.
    """
    layout, names = layout or TableLayout(), ColumnNames(languages)
    has_sides = [has_language_file(path, language) for language in languages]
    if all(has_sides) or (any(has_sides) and not Path(path).exists()):
        return PairFile(read_pairs(path, *languages))
    path = Path(path)
    _check_is_data_file(path, languages)
    if detect_format(path) == FileFormat.ZIP:
        members = list_zip_members(path)
        sources, targets = names.find_languages([get_suffix(member)[1:] for member in members])
        if len(sources) == len(targets) == 1 and sources != targets:
            return PairFile(iter_line_pairs(members[sources[0]], members[targets[0]]))

    data_file = find_data_file(path)
    readers = {FileFormat.DELIMITED: _read_delimited, FileFormat.TMX: _read_translation_memory}
    pairs, selection = readers.get(detect_format(data_file), _read_records)(
        data_file, names, layout
    )
    if not pairs:
        raise InputError(f"{data_file} contains no sentence pairs.")
    return PairFile(pairs, f"Read {len(pairs):,} pairs from {data_file}: {selection}.")


def _check_is_data_file(path: Path, languages: tuple[str, str]) -> None:
    if path.is_dir() or not path.exists():
        raise InputError(
            f"{path} is not a file, and {path}.{languages[0]} does not exist: pass a file with "
            f"both languages, or the name of two files without .{languages[0]} and .{languages[1]}."
        )
    if (suffix := get_suffix(path))[1:] in map(str.lower, languages):
        prefix = path.with_name(path.name[: path.name.lower().rindex(suffix)])
        if all(has_language_file(prefix, language) for language in languages):
            raise InputError(f"{path} has only one language: pass the prefix {prefix}.")


def _read_delimited(
    path: InputPath, names: ColumnNames, layout: TableLayout
) -> tuple[list[Pair], str]:
    expected_names = {normalize_name(name) for name in layout.columns or () if not name.isdecimal()}

    def count_names(cells: Sequence[str]) -> int:
        if expected_names:
            return len(expected_names.intersection(map(normalize_name, cells)))
        return names.count_names(cells)

    table = DelimitedFile(path, count_names, layout.quotes)
    header_row = table.find_header()
    if header_row is None:
        return [], ""
    # Tatoeba has the language codes in every row, so such a row is not a header.
    next_row = next(table.iter_data_rows(header_row), None)
    has_codes = all(row and all(names.find_languages(row.cells)) for row in (header_row, next_row))
    code_cells = next_row.cells if next_row and has_codes else []
    if layout.header is False:
        header_row = None
    elif not expected_names and (has_codes or not count_names(header_row.cells)):
        header_row = _infer_header(table, names, layout)
    header = [cell.strip() for cell in header_row.cells] if header_row else []
    sample = [row.cells for row in islice(table.iter_data_rows(header_row), SAMPLE_ROW_COUNT)]
    if not sample:
        raise InputError(
            f"{path} has no rows besides the header {', '.join(header)[:300]}: add sentence pairs."
        )
    width = len(header) or find_modal_width(cells for cells in sample if len(cells) > 1)[0]
    if not header and table.delimiter != "\t" and find_modal_width(sample)[0] == 1:
        width = 1  # One column of sentences, some of which contain the delimiter.

    if layout.columns:
        source, target = _find_selected_columns(layout.columns, header, width, path)
    elif count_names(header):
        source, target = _require_sides(names.find_sides(header, path), header, names, path)
    else:
        source, target = _find_text_columns(sample, width, path)
        source_codes, target_codes = names.find_languages(code_cells)
        if source_codes > target_codes:
            source, target = target, source
        # "Source first" would be wrong for a header such as "English, Satz" or "fr, es".
        if header and (
            any(names.find_languages(header))
            or any(contradicts_side(header[i], side) for side, i in enumerate((source, target)))
        ):
            _require_sides((None, None), header, names, path)

    pairs: list[Pair] = []
    for row in table.iter_data_rows(header_row):
        if layout.quotes == "auto" and _may_be_merged(row, table, width):
            table.reject_merged_row(row)
        table.check_width(row, width)
        pair = _make_pair(get_cell(row.cells, source), get_cell(row.cells, target))
        is_title = not pairs and not header and len(row.cells) == 1
        if any(pair) and not is_title:
            pairs.append(pair)
    labels = [f"column {i + 1}" + (f" ({header[i]})" if header else "") for i in (source, target)]
    header_note = f"header in line {header_row.line_number}" if header_row else "no header"
    return pairs, f"{_format_selection(names.languages, labels)}, {header_note}"


def _infer_header(table: DelimitedFile, names: ColumnNames, layout: TableLayout) -> Row | None:
    """Return the first row of several cells if it is a header that does not name both sides."""
    rows = (row for row in table.iter_rows() if sum(map(bool, map(str.strip, row.cells))) > 1)
    first_row, other_rows = next(rows, None), list(islice(rows, SAMPLE_ROW_COUNT))
    if first_row is None or layout.header:
        return first_row
    cells = [cell.strip() for cell in first_row.cells]
    later_cells = {cell.strip() for row in other_rows for cell in row.cells}
    distinct_cells = [cell for cell in cells if cell not in later_cells]
    if any(names.find_languages(distinct_cells)) or sum(map(is_column_name, distinct_cells)) > 1:
        return first_row
    for index, cell in enumerate(cells):
        column = [get_cell(row.cells, index).strip() for row in other_rows]
        # pandas writes no name above its index.
        if column and all(map(_NUMBER_CELL.fullmatch, column)) and not _NUMBER_CELL.match(cell):
            return first_row
    return None


def _find_text_columns(sample: Sequence[list[str]], width: int, path: InputPath) -> tuple[int, int]:
    """Return the first two columns that are not empty, numbers, ids, URLs or categories."""
    columns = {
        index: cells
        for index in range(width)
        if (cells := [cell for row in sample if (cell := get_cell(row, index).strip())])
    }

    def is_text(cells: list[str]) -> bool:
        is_category = len(set(cells)) <= max(_MIN_DISTINCT_FRACTION * len(cells), len(cells) > 2)
        metadata_count = sum(bool(_METADATA_CELL.fullmatch(cell)) for cell in cells)
        return not is_category and 2 * metadata_count <= len(cells)

    indices = [index for index, cells in columns.items() if len(columns) == 2 or is_text(cells)]
    if len(indices) < 2:
        raise InputError(
            f"Expected 2 columns of text in {path}, found {len(indices)}: separate the source "
            f"and the target with a tab, comma or semicolon, or select them with {_FLAG}."
        )
    return indices[0], indices[1]


def _may_be_merged(row: Row, table: DelimitedFile, width: int) -> bool:
    """Return whether the quotes of two sentences may have been parsed as one quoted cell."""
    if table.delimiter == "\t":
        is_irregular = row.literal_end_lines or len(row.cells) < width
        return bool(is_irregular) and any("\t" in cell for cell in row.cells)
    return table.has_equal_width_lines and bool(row.literal_end_lines or len(row.cells) < width)


def _read_records(
    path: InputPath, names: ColumnNames, layout: TableLayout
) -> tuple[list[Pair], str]:
    records = ((origin, _flatten_fields(fields)) for origin, fields in iter_records(path))
    sample = list(islice(records, SAMPLE_ROW_COUNT))
    header = list(dict.fromkeys(name for _, fields in sample for name in fields))
    if not header:
        return [], ""
    if layout.columns:
        # A nested field can be selected without its parent's name.
        leaf_names = {name.rpartition(".")[2]: name for name in header} | {n: n for n in header}
        columns = [leaf_names.get(column, column) for column in layout.columns]
        indices = _find_selected_columns(columns, header, len(header), path)
    elif all(map(str.isdecimal, header)):
        rows = [[str(value or "") for value in fields.values()] for _, fields in sample]
        indices = _find_text_columns(rows, len(header), path)
    else:
        # The fields of an object have no order, so the source is not assumed to be first.
        indices = _require_sides(names.find_sides(header, path), header, names, path)

    selected, pairs = [header[index] for index in indices], []
    for origin, fields in chain(sample, records):
        if fields and not any(name in fields for name in selected):
            raise InputError(
                f"{origin} has the fields {', '.join(fields)[:300]}, but neither {selected[0]!r} "
                f"nor {selected[1]!r}: use the same fields in every record."
            )
        pairs.append(_make_pair(*(format_value(fields.get(n), n, origin) for n in selected)))
    return pairs, _format_selection(names.languages, [f"field {name}" for name in selected])


def _flatten_fields(fields: Mapping[str, object]) -> dict[str, object]:
    """Return `fields` with a field such as `translation.de` for each item of a nested object."""
    flat_fields: dict[str, object] = {}
    for name, value in fields.items():
        if isinstance(value, dict):
            flat_fields.update((f"{name}.{key}", item) for key, item in value.items())
        elif value is not None or name != "translation":
            flat_fields[name] = value
    return flat_fields


def _read_translation_memory(
    path: InputPath, names: ColumnNames, layout: TableLayout
) -> tuple[list[Pair], str]:
    languages = names.languages
    if layout.columns:
        names = ColumnNames(layout.columns)
    # Units differ in their languages, and in the regions and the case of their codes.
    selections: dict[tuple[str, ...], list[str | None]] = {}
    pairs = []
    for texts in iter_translation_units(path):
        if (codes := tuple(texts)) not in selections:
            indices = names.find_sides(codes, path)
            selections[codes] = [None if index is None else codes[index] for index in indices]
        pairs.append(
            _make_pair(*("" if code is None else texts[code] for code in selections[codes]))
        )

    labels = []
    for side, language in enumerate(names.languages):
        labels.append(
            "/".join(sorted({code for row in selections.values() if (code := row[side])}))
        )
        if pairs and not labels[-1]:
            available = ", ".join(dict.fromkeys(chain.from_iterable(selections)))[:300]
            raise InputError(
                f"{path} has the languages {available}, but no {language}: correct -s and -t, or "
                f"select two of them with {_FLAG}."
            )
    return pairs, _format_selection(languages, [f"language {label}" for label in labels])


def _find_selected_columns(
    columns: Iterable[str], header: Sequence[str], width: int, path: InputPath
) -> tuple[int, int]:
    source, target = (require_column([column], header, width, path, _FLAG) for column in columns)
    if source == target:
        raise InputError(f"{_FLAG} selects column {source + 1} of {path} twice: they must differ.")
    return source, target


def _require_sides(
    indices: SideIndices, header: Sequence[str], names: ColumnNames, path: InputPath
) -> tuple[int, int]:
    source, target = indices
    if source is None or target is None:
        raise InputError(
            f"{path} has {format_columns(header)}, which do not name both "
            f"{' and '.join(names.languages)}: correct -s and -t, or pass {_FLAG} SOURCE,TARGET."
        )
    return source, target


def _make_pair(source: str, target: str) -> Pair:
    return _join_lines(source), _join_lines(target)


def _join_lines(cell: str) -> str:
    return " ".join(filter(None, map(str.strip, cell.splitlines())))


def _format_selection(languages: tuple[str, str], labels: Sequence[str]) -> str:
    return f"{languages[0]} from {labels[0]}, {languages[1]} from {labels[1]}"

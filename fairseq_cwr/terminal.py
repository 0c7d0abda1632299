"""Format text and tables for a terminal, without interpreting user-supplied text."""

import io
import unicodedata
from collections.abc import Iterable, Sequence

# Control characters, line and paragraph separators, and surrogates of undecodable bytes.
_UNPRINTABLE_CATEGORIES = ("Cc", "Zl", "Zp", "Cs")
# rich's box definition, in which only the third row (the rule under the header) is visible.
_HEADER_RULE_BOX = "    \n    \n----\n" + "    \n" * 5
_UNLIMITED_WIDTH = 2**30


def escape_unprintable(text: str) -> str:
    """Replace line breaks and control characters in `text` with Python escape sequences."""
    return "".join(
        ascii(character)[1:-1]
        if unicodedata.category(character) in _UNPRINTABLE_CATEGORIES
        else character
        for character in text
    )


def format_table(
    header: Sequence[str], rows: Iterable[Sequence[str]], *, left_columns: int = 1
) -> str:
    """Return a plain-text table that ends with a newline.

    The table ignores the terminal width, because a truncated number would be misread.

    Args:
        header: The column titles.
        rows: The unescaped text of each cell. Markup is not parsed.
        left_columns: The number of leading left-aligned columns. The others are right-aligned.
    """
    # Imported here so that commands that print no table do not pay for it.
    from rich.align import Align
    from rich.box import Box
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    def align_cells(texts: Sequence[str]) -> list[Align]:
        # Unlike a column's `justify`, `Align` keeps trailing spaces.
        return [
            Align(Text(escape_unprintable(text)), "left" if index < left_columns else "right")
            for index, text in enumerate(texts)
        ]

    table = Table(
        *(Column(title, no_wrap=True) for title in align_cells(header)),
        box=Box(_HEADER_RULE_BOX),
        padding=(0, 1, 0, 0),
        pad_edge=False,
        show_edge=False,
    )
    for row in rows:
        table.add_row(*align_cells(row))
    stream = io.StringIO()
    # With both dimensions set, rich does not consult the terminal or the environment.
    Console(
        file=stream, width=_UNLIMITED_WIDTH, height=1, color_system=None, force_jupyter=False
    ).print(table)
    return "".join(f"{line.rstrip()}\n" for line in stream.getvalue().splitlines())

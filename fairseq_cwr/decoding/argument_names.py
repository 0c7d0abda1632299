"""Error messages that name Python arguments in the API, and flags in the commands.

The checks are shared with code that has only flags, so every message is written with flags.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from fairseq_cwr.errors import InputError
from fairseq_cwr.flag_names import format_flag

_ARGUMENTS = (
    *("batch_size", "beam", "bpe_codes", "data", "lowercase", "nbest", "pretokenizer", "reverse"),
    *("sentencepiece_model", "skip_dictionary_check"),
)
_REPLACEMENTS = {
    **{format_flag(argument): f"`{argument}`" for argument in _ARGUMENTS},
    "--lenpen": "`length_penalty`",
    "preprocessing flags": "preprocessing arguments",
}
_FLAG = re.compile(rf"(?<!\S)({'|'.join(_REPLACEMENTS)})(?![\w/-])")
_keeps_flag_names = ContextVar("keeps_flag_names", default=False)


@contextmanager
def use_argument_names() -> Iterator[None]:
    """Replace the flags in an `InputError` with argument names, except in `keep_flag_names`."""
    try:
        yield
    except InputError as error:
        if not _keeps_flag_names.get():
            error.args = (_FLAG.sub(lambda match: _REPLACEMENTS[match[0]], str(error)),)
        raise


@contextmanager
def keep_flag_names() -> Iterator[None]:
    """Disable `use_argument_names`, for a caller whose arguments come from flags."""
    token = _keeps_flag_names.set(True)
    try:
        yield
    finally:
        _keeps_flag_names.reset(token)

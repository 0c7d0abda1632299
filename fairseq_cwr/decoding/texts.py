"""The text argument of `Translator` and `Predictor`."""

from collections.abc import Iterable

from fairseq_cwr.errors import InputError


def collect_texts(texts: Iterable[object], argument_name: str) -> list[str]:
    """Return `texts` as a list, in which a bare `str` is the only item.

    Raise `InputError` if an item is not a `str` that can be encoded as UTF-8.
    """
    if isinstance(texts, str | bytes) or not isinstance(texts, Iterable):
        texts = [texts]
    collected = []
    for index, text in enumerate(texts):
        if not isinstance(text, str):
            raise InputError(
                f"`{argument_name}` must contain only str, got {type(text).__name__} at index "
                f"{index}."
            )
        try:
            text.encode()
        except UnicodeEncodeError:
            raise InputError(
                f"`{argument_name}` has a lone surrogate at index {index}: decode the text with "
                "its own encoding."
            ) from None
        collected.append(text)
    return collected

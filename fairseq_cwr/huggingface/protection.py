"""The tokens of a translation model's input that no noise may change: tags and task prefixes."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from fairseq_cwr.errors import InputError
from fairseq_cwr.tokens.hf_tokenizer import build_tokenizer_vocabulary

Ids = tuple[int, ...]

#: In tokens. It allows for byte-level models, in which a token is a character.
MAX_DETECTED_PREFIX_LENGTH = 128
# The last piece of "translate English to German:", "<2de>", ">>de<<", "[de]", "__de__" or a line.
_DELIMITER_PATTERN = re.compile(r"([:：<>\]\nĊ]|__)(@@|</w>)?\Z")
_INSTRUCTION_PATTERN = re.compile("translat", re.IGNORECASE)
_BYTE_PIECE_PATTERN = re.compile(r"<0x[0-9A-F]{2}>")


class ProtectedTokens:
    """Finds special tokens, which include language tags, and task prefixes in rows of ids.

    A prefix starts after a row's leading special tokens. A detected one is any of:

    - the tokens that all rows start with;
    - the tokens up to a delimiter such as ":", if two different rows start with them;
    - the tokens up to the first delimiter, if they contain "translat".

    Args:
        tokenizer: The tokenizer that produced the ids. Without one, only the first rule applies.
        corpus: The training rows. Not read if `prefixes` is empty.
        prefixes: The texts of the prefixes, or None to detect them.
        is_target: Whether the ids are from the tokenizer's target vocabulary.
        special_ids: Further special ids.
    """

    def __init__(
        self,
        tokenizer: Any,
        corpus: Iterable[Sequence[int]],
        prefixes: Iterable[str] | None = None,
        *,
        is_target: bool = False,
        special_ids: Iterable[int] = (),
    ) -> None:
        self._special_ids = set(special_ids)
        self._pieces: list[str] = []
        if tokenizer is not None:
            # With this convention, incomplete byte-level pieces are text and not special.
            vocabulary = build_tokenizer_vocabulary(tokenizer, "sentencepiece", is_target=is_target)
            self._pieces = vocabulary.pieces
            self._special_ids.update(
                token_id
                for token_id in (~vocabulary.is_perturbable).nonzero()[0].tolist()
                if not _BYTE_PIECE_PATTERN.fullmatch(self._pieces[token_id])
            )
        self._special_id_tensor = torch.tensor(sorted(self._special_ids), dtype=torch.int64)
        self._delimiter_ids: set[int] = set()
        if prefixes is None:
            self._delimiter_ids = {
                token_id
                for token_id, piece in enumerate(self._pieces)
                if _DELIMITER_PATTERN.search(piece) and token_id not in self._special_ids
            }
            self._prefixes = self._detect_prefixes(corpus)
        else:
            texts = [prefixes] if isinstance(prefixes, str) else list(prefixes)
            self._prefixes = self._encode_prefixes(tokenizer, texts, corpus) if texts else set()
        self._prefix_lengths = sorted({len(prefix) for prefix in self._prefixes}, reverse=True)

    @property
    def has_prefixes(self) -> bool:
        """Whether any row can have a prefix."""
        return bool(self._prefixes or self._delimiter_ids)

    def find_protected(self, ids: Tensor) -> Tensor:
        """Return the mask of the special and prefix tokens of `ids` (batch, length)."""
        return torch.isin(ids, self._special_id_tensor.to(ids.device)) | self.find_prefixes(ids)

    def find_prefixes(self, ids: Tensor) -> Tensor:
        """Return the mask of each row's prefix and the tokens before it, (batch, length)."""
        if not self.has_prefixes:
            return torch.zeros_like(ids, dtype=torch.bool)
        ends = ids.new_tensor([self.find_prefix_end(row) for row in ids.tolist()])
        return torch.arange(ids.size(1), device=ids.device) < ends[:, None]

    def find_prefix_end(self, row: Sequence[int]) -> int:
        """Return the index after the row's longest prefix, or 0 if it has none."""
        if not self.has_prefixes:
            return 0
        start = self._find_text_start(row)
        text = tuple(row[start:])
        length = next((n for n in self._prefix_lengths if text[:n] in self._prefixes), 0)
        head = next(self._iter_delimited_heads(text), ())
        if len(head) > length and _INSTRUCTION_PATTERN.search(self._join_pieces(head)):
            length = len(head)
        return start + length if length else 0

    def _find_text_start(self, row: Sequence[int]) -> int:
        indices = (index for index, token_id in enumerate(row) if token_id not in self._special_ids)
        return next(indices, len(row))

    def _skip_special_tokens(self, row: Sequence[int]) -> Ids:
        return tuple(row[self._find_text_start(row) :])

    def _join_pieces(self, ids: Ids) -> str:
        pieces = (self._pieces[token_id] for token_id in ids if token_id < len(self._pieces))
        return "".join(piece.removeprefix("##").removesuffix("@@") for piece in pieces)

    def _iter_delimited_heads(self, text: Ids) -> Iterator[Ids]:
        """Yield each beginning of `text` that ends with a delimiter, shortest first."""
        head = text[:MAX_DETECTED_PREFIX_LENGTH]
        if not self._delimiter_ids.isdisjoint(head):
            for length, token_id in enumerate(head, 1):
                if token_id in self._delimiter_ids:
                    yield head[:length]

    def _detect_prefixes(self, corpus: Iterable[Sequence[int]]) -> set[Ids]:
        prefixes = set()
        first_row_hashes: dict[int, int] = {}
        first_text: Ids = ()
        common_length, has_distinct_rows = 0, False
        for text in filter(None, map(self._skip_special_tokens, corpus)):
            if not first_text:
                first_text, common_length = text, len(text)
            has_distinct_rows |= text != first_text
            while text[:common_length] != first_text[:common_length]:
                common_length -= 1
            for head in self._iter_delimited_heads(text):
                if first_row_hashes.setdefault(hash(head), hash(text)) != hash(text):
                    prefixes.add(head)
        if has_distinct_rows and common_length:
            prefixes.add(first_text[:common_length])
        return prefixes

    def _encode_prefixes(
        self, tokenizer: Any, texts: Sequence[str], corpus: Iterable[Sequence[int]]
    ) -> set[Ids]:
        if tokenizer is None:
            raise InputError("perturb_prefixes needs the tokenizer: pass it as processing_class.")
        text_by_prefix = {}
        for text in texts:
            # A trailing space belongs to the first piece of the sentence.
            ids = tokenizer(text.rstrip(" "), add_special_tokens=False)["input_ids"]
            if prefix := self._skip_special_tokens(ids):
                text_by_prefix[prefix] = text
        unmatched, has_rows = set(text_by_prefix), False
        for row in map(self._skip_special_tokens, corpus):
            has_rows = True
            unmatched = {prefix for prefix in unmatched if row[: len(prefix)] != prefix}
            if not unmatched:
                break
        if unmatched and has_rows:
            raise InputError(
                "No training row starts with the tokens of the prefix "
                f"{text_by_prefix[min(unmatched)]!r}: pass it as it appears in the source text."
            )
        return set(text_by_prefix)

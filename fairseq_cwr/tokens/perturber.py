"""`Perturber`, the public API of word-level perturbation."""

import operator
import sys
from array import array
from collections.abc import Iterable, Iterator
from typing import Any, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fairseq_cwr.errors import InputError
from fairseq_cwr.methods import DEFAULT_CANDIDATE_MODE, DEFAULT_TOKEN_RATE, METHODS, get_method
from fairseq_cwr.tokens.alias_table import DRAW_BITS, AliasTable, Ids
from fairseq_cwr.tokens.candidates import CANDIDATE_MODES
from fairseq_cwr.tokens.ragged import Floats, Ints, Ragged
from fairseq_cwr.tokens.randomness import Bits, compute_batch_bits, compute_stream_key, mix_bits
from fairseq_cwr.tokens.vocabulary import Vocabulary

_TOKENS_PER_CHUNK = 2_000_000
_SUPPORTED_METHODS = {
    name: method
    for name, method in METHODS.items()
    if method.replaces_tokens or not method.adds_noise
}


class Perturber:
    """Selects each non-special token with probability `rate` and replaces it.

    Args:
        method: The name of a replacement method, such as "cwr-l", or "none".
        vocabulary: The pieces that the ids refer to.
        corpus: The training sentences as sequences of ids. Read once, and only by methods that
            need corpus statistics.
        rate: The probability that a token is selected.
        seed: The random seed.
        candidates: How compositional methods find overlapping pieces: "tokens" or "lattice".
        side: Any label. Perturbers that differ in `side` or `seed` produce independent noise.
    """

    def __init__(
        self,
        method: str,
        vocabulary: Vocabulary,
        corpus: Iterable[ArrayLike] = (),
        rate: float = DEFAULT_TOKEN_RATE,
        seed: int = 1,
        *,
        candidates: str = DEFAULT_CANDIDATE_MODE,
        side: str = "source",
    ) -> None:
        if not 0 <= rate <= 1:
            raise InputError(f"rate must be between 0 and 1, not {rate}.")
        if candidates not in CANDIDATE_MODES:
            raise InputError(
                f"candidates must be {' or '.join(CANDIDATE_MODES)}, not {candidates!r}."
            )
        self.method = method
        self.vocabulary = vocabulary
        self.rate = rate
        self.seed = operator.index(seed)
        self.side = side
        self._tables = _build_tables(method, vocabulary, corpus, candidates)

    def __call__[Batch](self, batch: Batch, *, epoch: int, sentence_ids: ArrayLike) -> Batch:
        """Return a perturbed copy of `batch`, with the same type, dtype and device.

        A row's noise depends on `epoch` and its sentence id, not on its padding or the other rows.

        Args:
            batch: A padded (sentences, length) integer array or tensor.
            epoch: The epoch number.
            sentence_ids: Each row's index in the corpus, (sentences,).
        """
        original = _to_array(batch)
        tokens = self._validate_and_copy(original)
        indices, bits = self._select_tokens(tokens, epoch, sentence_ids)
        replacements: Ids = tokens.take(indices)
        for table_index, table in enumerate(self._tables):
            table_bits = mix_bits(bits) if table_index else bits
            replacements = table.sample(replacements, table_bits.view(np.int64))
        tokens.ravel()[indices] = replacements
        return cast(Batch, _convert_like(batch, tokens.astype(original.dtype, copy=False)))

    def selection[Batch](self, batch: Batch, *, epoch: int, sentence_ids: ArrayLike) -> Batch:
        """Return the boolean mask of the selected tokens, which is the same for every method.

        Args:
            batch: A padded (sentences, length) integer array or tensor. The mask has its shape.
            epoch: The epoch number.
            sentence_ids: Each row's index in the corpus, (sentences,).
        """
        tokens = self._validate_and_copy(_to_array(batch))
        indices, _ = self._select_tokens(tokens, epoch, sentence_ids)
        mask = np.zeros(tokens.shape, bool)
        mask.ravel()[indices] = self.vocabulary.is_perturbable[tokens.take(indices)]
        return cast(Batch, _convert_like(batch, mask))

    def distribution(self, token_id: int) -> Floats:
        """Return the probability of each replacement, (vocabulary,).

        Args:
            token_id: The id of the selected token.
        """
        self.vocabulary.check_id(token_id)
        probabilities = np.zeros(len(self.vocabulary))
        probabilities[token_id] = 1
        for table in self._tables:
            probabilities = table.transform_distribution(probabilities)
        return probabilities

    def _validate_and_copy(self, batch: NDArray[Any]) -> Ints:
        if batch.ndim != 2 or batch.dtype.kind not in "iu":
            raise InputError(
                f"batch must be a 2-D array of integer ids, not {batch.ndim}-D of {batch.dtype}."
            )
        piece_count = len(self.vocabulary)
        if batch.itemsize < 4 and np.iinfo(batch.dtype).max < piece_count - 1:
            raise InputError(
                f"batch has dtype {batch.dtype}, which cannot represent all {piece_count} ids: "
                "use a wider integer type."
            )
        tokens = batch.astype(np.int64, order="C")
        if tokens.size:
            # Viewed as unsigned, negative ids are the largest, so one pass checks both bounds.
            self.vocabulary.check_id(tokens.item(tokens.view(np.uint64).argmax()))
        return tokens

    def _select_tokens(
        self, tokens: Ints, epoch: int, sentence_ids: ArrayLike
    ) -> tuple[Ints, Bits]:
        """Return the flat indices and random bits of the selected tokens, special ones included."""
        ids = _to_array(sentence_ids)
        if ids.shape != tokens.shape[:1] or (ids.size and ids.dtype.kind not in "iu"):
            raise InputError(
                f"sentence_ids must be {len(tokens)} integers, one for each row, not shape "
                f"{ids.shape} of {ids.dtype}."
            )
        threshold = (round(self.rate * 2 ** (64 - DRAW_BITS)) << DRAW_BITS) - 1
        if threshold < 0 or not tokens.size:
            return np.empty(0, np.int64), np.empty(0, np.uint64)

        pad_id = -1 if self.vocabulary.pad_id is None else self.vocabulary.pad_id
        first_columns = (tokens != pad_id).argmax(axis=1)
        key = compute_stream_key(self.seed, operator.index(epoch), self.side)
        ids = ids.astype(np.int64, copy=False)
        bits = compute_batch_bits(key, ids, first_columns, tokens.shape[1])
        (indices,) = (bits.ravel() <= np.uint64(threshold)).nonzero()
        return indices, bits.take(indices)


def _build_tables(
    method_name: str, vocabulary: Vocabulary, corpus: Iterable[ArrayLike], candidate_mode: str
) -> list[AliasTable]:
    if method_name in METHODS and method_name not in _SUPPORTED_METHODS:
        raise InputError(
            f"Method {method_name} does not replace ids one for one: use it through the fairseq "
            "tasks, or see docs/python-api.md."
        )
    method = get_method(method_name, _SUPPORTED_METHODS)
    if not method.adds_noise:
        return []
    replacement = method.load_class()(vocabulary, _iter_chunks(corpus, vocabulary), candidate_mode)
    return cast(list[AliasTable], replacement.build_tables())


def _iter_chunks(corpus: Iterable[ArrayLike], vocabulary: Vocabulary) -> Iterator[Ragged]:
    """Yield validated chunks of complete sentences, so memory does not grow with the corpus."""
    tokens, lengths, is_empty = array("q"), array("q"), True
    for sentence_index, sentence in enumerate(corpus):
        if len(tokens) >= _TOKENS_PER_CHUNK:
            yield _validate_chunk(tokens, lengths, vocabulary)
            tokens, lengths = array("q"), array("q")
        start = len(tokens)
        try:
            _append_sentence(tokens, sentence)
        except (TypeError, OverflowError):
            raise InputError(
                f"Sentence {sentence_index} of the corpus is not a sequence of integer ids."
            ) from None
        if len(tokens) > start:
            lengths.append(len(tokens) - start)
            is_empty = False
    if is_empty:
        raise InputError("corpus is empty: pass the training sentences as sequences of ids.")
    if tokens:
        yield _validate_chunk(tokens, lengths, vocabulary)


def _append_sentence(tokens: "array[int]", sentence: ArrayLike) -> None:
    if isinstance(sentence, list) and sentence and type(sentence[0]) is int:
        tokens.fromlist(sentence)  # Several times faster than converting each list to an ndarray.
    elif (ids := np.asarray(sentence)).size:
        if ids.ndim != 1 or ids.dtype.kind not in "iu":
            raise TypeError
        tokens.frombytes(ids.astype(np.int64, copy=False).tobytes())


def _validate_chunk(tokens: "array[int]", lengths: "array[int]", vocabulary: Vocabulary) -> Ragged:
    chunk = Ragged(np.frombuffer(tokens, np.int64), np.frombuffer(lengths, np.int64))
    vocabulary.check_id(int(chunk.values.min()))
    vocabulary.check_id(int(chunk.values.max()))
    return chunk


def _is_tensor(value: object) -> bool:
    # This package must not import torch. If `value` is a tensor, torch is already imported.
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def _to_array(value: Any) -> NDArray[Any]:
    try:
        return np.asarray(value.cpu().numpy() if _is_tensor(value) else value)
    except ValueError:
        raise InputError("The rows of batch must be padded to one length.") from None


def _convert_like(batch: Any, result: NDArray[Any]) -> Any:
    """Return `result` as a tensor on the device of `batch`, if `batch` is a tensor."""
    return sys.modules["torch"].from_numpy(result).to(batch.device) if _is_tensor(batch) else result

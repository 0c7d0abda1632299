"""Read and write fairseq's dictionaries and memory-mapped datasets in bulk.

fairseq's own classes process one sentence at a time and import torch, which takes longer than the
I/O itself.
"""

import struct
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from fairseq_cwr.errors import InputError
from fairseq_cwr.textfile import iter_lines, write_lines
from fairseq_cwr.tokens.ragged import Ints, Ragged

SPECIALS = ("<s>", "<pad>", "</s>", "<unk>")
BOS, PAD, EOS, UNK = range(len(SPECIALS))

_MAGIC = b"MMIDIDX\0\0"
_HEADER = struct.Struct("<9sQBQ")  # magic, version, dtype code, sentence count
_DTYPES = {1: "u1", 2: "i1", 3: "<i2", 4: "<i4", 5: "<i8", 8: "<u2", 9: "<u4", 10: "<u8"}
_SENTENCES_PER_BLOCK = 20_000


def read_dictionary(path: Path) -> list[str]:
    """Return the pieces of a fairseq dictionary, indexed by id, including the special symbols."""
    lines = iter_lines(path, keep_inner_boms=True)
    entries = (line.rstrip().removesuffix(" #fairseq:overwrite") for line in lines)
    return [*SPECIALS, *(entry.rpartition(" ")[0] for entry in entries)]


def write_dictionary(path: Path, pieces: Sequence[str], counts: Ints) -> None:
    """Write a fairseq dictionary. `pieces` and `counts` start with the special symbols."""
    entries = list(zip(pieces, counts, strict=True))[len(SPECIALS) :]
    write_lines(path, (f"{piece} {count}" for piece, count in entries))


def is_memory_mapped(prefix: Path) -> bool:
    """Return whether `prefix.idx` exists and is in fairseq's `mmap` format."""
    index_path = Path(f"{prefix}.idx")
    if not index_path.exists():
        return False
    with index_path.open("rb") as index_file:
        return index_file.read(len(_MAGIC)) == _MAGIC


def read_dataset(prefix: Path) -> Iterator[Ragged]:
    """Yield the sentences of `prefix.bin` and `prefix.idx` in blocks."""
    with (
        Path(f"{prefix}.idx").open("rb") as index_file,
        Path(f"{prefix}.bin").open("rb") as data_file,
    ):
        _, _, dtype_code, sentence_count = _HEADER.unpack(index_file.read(_HEADER.size))
        for start in range(0, sentence_count, _SENTENCES_PER_BLOCK):
            expected_count = min(_SENTENCES_PER_BLOCK, sentence_count - start)
            lengths = np.fromfile(index_file, "<i4", expected_count).astype(np.int64)
            tokens = np.fromfile(data_file, _DTYPES[dtype_code], lengths.sum())
            if len(lengths) < expected_count or len(tokens) < lengths.sum():
                raise InputError(f"{prefix}.bin or its .idx is truncated: prepare the data again.")
            yield Ragged(tokens.astype(np.int64), lengths)


def write_dataset(prefix: Path, blocks: Iterable[Ragged], vocabulary_size: int) -> None:
    """Write `blocks` to `prefix.bin` and `prefix.idx`, with the dtype that fairseq would choose."""
    dtype_code = 8 if vocabulary_size < 65_500 else 9
    dtype = np.dtype(_DTYPES[dtype_code])
    block_lengths = []
    with Path(f"{prefix}.bin").open("wb") as data_file:
        for block in blocks:
            data_file.write(block.values.astype(dtype).tobytes())
            block_lengths.append(block.lengths)
    lengths = np.concatenate(block_lengths)
    byte_offsets = (np.cumsum(lengths) - lengths) * dtype.itemsize
    with Path(f"{prefix}.idx").open("wb") as index_file:
        index_file.write(_HEADER.pack(_MAGIC, 1, dtype_code, len(lengths)))
        index_file.write(lengths.astype("<i4").tobytes())
        index_file.write(byte_offsets.astype("<i8").tobytes())

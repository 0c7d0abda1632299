"""Build the arguments of `fairseq-cwr train` for the demo's corpus."""

from pathlib import Path

from fairseq_cwr.corpus.synthetic import SOURCE, TARGET, generate_pairs
from fairseq_cwr.demo.corpus import find_languages, find_split_paths
from fairseq_cwr.textfile import write_lines

#: For the user's text, without --updates.
DEFAULT_MINUTES = 3
SYNTHETIC_VOCAB_SIZE = 480
SYNTHETIC_UPDATES = 2000

_SYNTHETIC_PAIR_COUNT = 2000
#: The synthetic language has about 50 words, for which the size table's model is needlessly slow.
_SYNTHETIC_FLAGS = """--encoder-embed-dim 64 --encoder-ffn-embed-dim 128
    --decoder-embed-dim 64 --decoder-ffn-embed-dim 128 --max-tokens 512 --dropout 0.05"""


def build_corpus_args(data: Path, languages: tuple[str, str] | None) -> list[str]:
    """Return the arguments that name the splits and the languages of the user's `data`."""
    source, target = languages or find_languages(data)
    paths = find_split_paths(data, source)
    args = [str(paths.pop("train")), "-s", source, "-t", target]
    return args + [arg for split, path in paths.items() for arg in (f"--{split}", str(path))]


def write_synthetic_tsv(directory: Path) -> list[str]:
    """Write a synthetic corpus to `directory`, and return the arguments that name it."""
    path = directory / "corpus.tsv"
    write_lines(path, map("\t".join, [(SOURCE, TARGET), *generate_pairs(_SYNTHETIC_PAIR_COUNT)]))
    return [str(path), "-s", SOURCE, "-t", TARGET]


def build_size_args(is_synthetic: bool, vocab_size: int | None, updates: int | None) -> list[str]:
    """Return the final arguments, which keep the run short."""
    if is_synthetic:
        vocab_size, updates = vocab_size or SYNTHETIC_VOCAB_SIZE, updates or SYNTHETIC_UPDATES
    args = [] if vocab_size is None else ["--vocab-size", str(vocab_size)]
    if updates is None:
        return [*args, "--max-minutes", str(DEFAULT_MINUTES)]
    model_args = _SYNTHETIC_FLAGS.split() if is_synthetic else []
    return [*args, "--size", "small", "--", "--max-update", str(updates), *model_args]

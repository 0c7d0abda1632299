import os

import pytest
from hypothesis import settings

from fairseq_cwr.corpus.parallel import read_pairs
from fairseq_cwr.corpus.prepare import PrepareOptions, prepare_parallel
from fairseq_cwr.corpus.synthetic import write_synthetic_corpus

# Tests run in parallel, and bitwise comparisons need a fixed thread count.
os.environ["OMP_NUM_THREADS"] = "1"

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def raw_corpus(tmp_path_factory):
    """The train, valid and test splits as .xx and .en files. No size is a multiple of 8."""
    directory = tmp_path_factory.mktemp("raw")
    write_synthetic_corpus(directory, {"train": 125, "valid": 13, "test": 21})
    return directory


@pytest.fixture(scope="session")
def data_bin(raw_corpus, tmp_path_factory):
    """The data-bin prepared from `raw_corpus`. It is shared, so tests must not modify it."""
    return prepare_corpus(raw_corpus, tmp_path_factory.mktemp("data") / "bin", vocab_size=420)


@pytest.fixture(scope="session")
def bpe_data_bin(raw_corpus, tmp_path_factory):
    """Like `data_bin`, with `@@` pieces."""
    directory = tmp_path_factory.mktemp("bpe") / "bin"
    return prepare_corpus(raw_corpus, directory, subwords="subword-nmt", vocab_size=100)


def prepare_corpus(raw_corpus, directory, **options):
    splits = {
        split: read_pairs(raw_corpus / split, "xx", "en") for split in ("train", "valid", "test")
    }
    prepare_parallel(splits, PrepareOptions("xx", "en", **options), directory)
    return directory

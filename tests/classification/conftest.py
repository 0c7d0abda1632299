import pytest

from fairseq_cwr.cli import main
from tests.support.classification import generate_examples, save_encoder, write_csv


@pytest.fixture(scope="session")
def csv_path(tmp_path_factory):
    """A CSV file whose split sizes are not multiples of 8."""
    return write_csv(tmp_path_factory.mktemp("table") / "all.csv", generate_examples(373))


@pytest.fixture(scope="session")
def labelled_directory(csv_path, tmp_path_factory):
    """The output of `prepare-labelled`. It is shared, so tests must not modify it."""
    directory = tmp_path_factory.mktemp("labelled")
    assert not main(
        ["prepare-labelled", f"--train={csv_path}", "--vocab-size=295", f"--out={directory}"]
    )
    return directory


@pytest.fixture(scope="session")
def encoder_directories(tmp_path_factory):
    pytest.importorskip("transformers")
    families = "bert", "roberta"
    return {name: save_encoder(tmp_path_factory.mktemp(name), name) for name in families}

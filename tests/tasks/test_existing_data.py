"""Training on the data-bin layouts that fairseq-preprocess can produce."""

import shutil

import pytest

from fairseq_cwr.textfile import read_lines, write_lines
from tests.support.commands import run_command, run_expecting_error
from tests.support.in_process import collect_sentences, iterate_epochs, setup_task
from tests.support.training import (
    TRANSFORMER_FLAGS,
    build_train_command,
    have_equal_weights,
    run_training,
)

pytestmark = pytest.mark.e2e

UNSHARED_MODEL_FLAGS = TRANSFORMER_FLAGS.replace("--share-all-embeddings", "")


def binarise_lines(directory, source, target, flags=""):
    directory.mkdir(exist_ok=True)
    write_lines(directory / "text.xx", source)
    write_lines(directory / "text.en", target)
    command = "fairseq-preprocess -s xx -t en --trainpref text --validpref text --destdir bin"
    run_command(command, flags, cwd=directory)
    return directory / "bin"


@pytest.fixture(scope="module")
def parallel_text(raw_corpus):
    return [read_lines(raw_corpus / f"train.{language}")[:61] for language in ("xx", "en")]


@pytest.fixture(scope="module")
def word_level_data(parallel_text, tmp_path_factory):
    return binarise_lines(tmp_path_factory.mktemp("words"), *parallel_text)


@pytest.mark.parametrize(
    ("lines", "flags", "expected_changes"),
    [
        (
            ["up@@ dat@@ e </s> at@@ e", "a <pad> update", "pa@@ t"],
            "--joined-dictionary",
            {"up@@": {"update"}, "dat@@": {"update", "at@@"}, "e": {"update"}, "pa@@": {"at@@"}}
            | {"t": {"at@@"}, "update": {"up@@", "dat@@", "at@@", "e"}, "at@@": {"at@@"}},
        ),
        (["the rapist", "he", "therapist"], "--dataset-impl lazy", {"rapist": {"rapist"}}),
        (["the there", "a"], "--dataset-impl raw", {"there": {"the"}, "the": {"the"}}),
    ],
    ids=["subword-nmt", "words, lazy", "words, raw"],
)
def test_dictionary_convention_determines_candidates(tmp_path, lines, flags, expected_changes):
    data = binarise_lines(tmp_path, lines * 40, lines * 40, flags)
    task, _ = setup_task(
        data,
        f"--perturb-method cwr --perturb-rate 1 {flags.replace('--joined-dictionary', '')}",
        UNSHARED_MODEL_FLAGS,
    )
    (batches,), pieces = iterate_epochs(task, epoch_count=1), task.source_dictionary
    clean, noisy = collect_sentences(batches, "net_input"), collect_sentences(batches)
    changes = {}
    for index in clean:
        for clean_id, noisy_id in zip(clean[index], noisy[index], strict=True):
            changes.setdefault(pieces[clean_id], set()).add(pieces[noisy_id])
    assert expected_changes.items() <= changes.items()
    assert changes["</s>"] == {"</s>"}


@pytest.fixture
def shards(word_level_data, parallel_text, tmp_path):
    flags = f"--srcdict {word_level_data}/dict.xx.txt --tgtdict {word_level_data}/dict.en.txt"
    lines = (side[:21] for side in parallel_text)
    return word_level_data, binarise_lines(tmp_path / "second", *lines, flags)


def test_shards_alternate_and_resume_exactly(shards, tmp_path):
    data, flags = ":".join(map(str, shards)), "--perturb-method lm --max-tokens 100 --max-epoch 3"
    result = run_training(data, tmp_path / "uninterrupted", flags, model=UNSHARED_MODEL_FLAGS)
    records = result.parse_log_records("train")
    updates = [0] + [int(record["num_updates"]) for record in records]
    sentence_counts = [
        float(record["bsz"]) * (end - start)
        for record, start, end in zip(records, updates, updates[1:], strict=False)
    ]
    assert sentence_counts == pytest.approx([61, 21, 61], abs=0.6)

    for stop_flags in (f"--max-update {updates[1] + 1}", ""):
        run_training(data, tmp_path / "resumed", flags, stop_flags, model=UNSHARED_MODEL_FLAGS)
    assert have_equal_weights(tmp_path / "uninterrupted", tmp_path / "resumed")


def test_invalid_shard_is_rejected_before_training(shards, tmp_path):
    def get_error(data):
        return run_expecting_error(
            *build_train_command(data, tmp_path, "--perturb-method wr", model=UNSHARED_MODEL_FLAGS)
        )

    first, second = shards
    assert "nowhere does not exist" in get_error(f"{first}:{tmp_path}/nowhere")
    (second / "train.xx-en.en.idx").unlink()
    assert "has no train.xx-en.en" in get_error(f"{first}:{second}")
    write_lines(second / "dict.xx.txt", reversed(read_lines(first / "dict.xx.txt")))
    assert "dict.xx.txt differs from" in get_error(f"{first}:{second}")


def test_all_split_parts_are_trained_on_and_counted(tmp_path):
    first = binarise_lines(tmp_path / "first", ["a", "b"], ["x", "y"])
    second = binarise_lines(
        tmp_path / "second", ["b"] * 9, ["y"] * 9, f"--srcdict {first}/dict.xx.txt"
    )
    for file in second.glob("train.*"):
        shutil.copy(file, first / file.name.replace("train", "train1"))
    task, _ = setup_task(first, "--perturb-method lm --perturb-rate 1", UNSHARED_MODEL_FLAGS)
    sampled_ids = [
        row[0]
        for batches in iterate_epochs(task, epoch_count=60)
        for row in collect_sentences(batches).values()
    ]
    assert len(sampled_ids) == 60 * 11
    assert sampled_ids.count(task.source_dictionary.index("b")) / len(sampled_ids) == pytest.approx(
        10 / 11, abs=0.04
    )


def test_noise_supports_alignments_and_truncation(parallel_text, tmp_path):
    write_lines(tmp_path / "text.align", ["0-0 1-1"] * 61)
    data = binarise_lines(tmp_path, *parallel_text, "--align-suffix align")
    flags = """--load-alignments --criterion label_smoothed_cross_entropy_with_alignment
        --alignment-layer 0 --truncate-source --max-source-positions 5 --max-tokens 2000
        --perturb-method wr --max-epoch 1 --required-batch-size-multiple 1"""
    model = UNSHARED_MODEL_FLAGS.replace("transformer", "transformer_align")
    (epoch,) = run_training(data, tmp_path / "run", flags, model=model).parse_log_records("train")
    assert float(epoch["alignment_loss"]) > 0
    assert float(epoch["src_changed"]) > 0.1
    assert float(epoch["bsz"]) == 61
    sr_command = build_train_command(
        data, tmp_path / "sr", flags, "--perturb-method sr", model=model
    )
    assert "cannot use --load-alignments" in run_expecting_error(*sr_command)


def test_sr_requires_matching_sentencepiece_model(word_level_data, data_bin, tmp_path):
    command = build_train_command(
        word_level_data, tmp_path, "--perturb-method sr", model=UNSHARED_MODEL_FLAGS
    )
    assert "pass it with --perturb-sentencepiece-model" in run_expecting_error(*command)
    assert "spm.model" in run_expecting_error(
        *command, "--perturb-sentencepiece-model", data_bin / "spm.model"
    )

import shutil
import subprocess
import sys

import pytest
import torch

from fairseq_cwr.corpus.parallel import read_pairs
from fairseq_cwr.corpus.prepare import PrepareOptions, prepare_parallel
from tests.support.commands import run_command, run_expecting_error
from tests.support.packed import PACKED_FLAGS
from tests.support.training import LSTM_FLAGS, load_checkpoint, run_training

pytestmark = pytest.mark.e2e

TRANSLATE_WITHOUT_PLUGIN_PROGRAM = """
import sys
import torch
sys.modules["fairseq_cwr.tasks"] = None
from fairseq.models import BaseFairseqModel
torch.serialization.clear_safe_globals()
for directory, line in zip(sys.argv[1::2], sys.argv[2::2]):
    print("=>", BaseFairseqModel.from_pretrained(directory).eval().translate(line))
"""


def test_export_averages_weights_and_omits_training_state(trained_model, tmp_path):
    checkpoints = trained_model / "checkpoint20.pt", trained_model / "checkpoint40.pt"
    output = run_command("fairseq-cwr export", *checkpoints, "--out", tmp_path / "out").stdout
    assert "from_pretrained does not apply jieba to zh text" in output

    state = torch.load(tmp_path / "out" / "model.pt", weights_only=True)
    first, second = (load_checkpoint(checkpoint)["model"] for checkpoint in checkpoints)
    mean = load_checkpoint(tmp_path / "out" / "model.pt")["model"]
    torch.testing.assert_close(mean, {name: (first[name] + second[name]) / 2 for name in first})
    assert "last_optimizer_state" not in state
    assert state["cfg"]["task"]["_name"] == "translation"
    assert not any(
        bytes(trained_model.parent) in path.read_bytes() for path in (tmp_path / "out").iterdir()
    )


def assert_stores_each_parameter_once(export_directory):
    state = torch.load(export_directory / "model.pt", weights_only=True)
    weights = state["model"]
    assert set(state["extra_state"]) == {"train_iterator"}
    assert all(weight.untyped_storage().nbytes() == weight.nbytes for weight in weights.values())
    # --share-all-embeddings gives one parameter three names.
    assert len({weight.data_ptr() for weight in weights.values()}) == len(weights) - 2
    embedding = weights["decoder.embed_tokens.weight"].numpy().tobytes()
    assert (export_directory / "model.pt").read_bytes().count(embedding) == 1


def test_export_ties_separate_copies_of_embeddings(trained_model, tmp_path):
    # fairseq moves each tensor of a GPU model to the CPU separately.
    for name in "checkpoint20.pt", "checkpoint40.pt":
        state = load_checkpoint(trained_model / name)
        state["model"] = {key: weight.clone() for key, weight in state["model"].items()}
        torch.save(state, tmp_path / name)
    run_command("fairseq-cwr export checkpoint20.pt checkpoint40.pt --out out", cwd=tmp_path)
    assert_stores_each_parameter_once(tmp_path / "out")


def test_export_omits_flat_buffer_and_training_weights(data_bin, tmp_path):
    run_training(data_bin, tmp_path / "run", PACKED_FLAGS, "--store-ema --max-epoch 1")
    run_command("fairseq-cwr export run --out out", cwd=tmp_path)
    assert_stores_each_parameter_once(tmp_path / "out")
    actual, expected = (
        dict(load_checkpoint(tmp_path / name)["model"])
        for name in ("out/model.pt", "run/checkpoint_best.pt")
    )
    torch.testing.assert_close(actual, expected, atol=0, rtol=0)


def test_moved_export_runs_with_translate_and_stock_fairseq(trained_model, raw_corpus, tmp_path):
    # The format of fairseq's recipes: Moses tokens, @@ markers, and no preprocessing record.
    splits = {name: read_pairs(raw_corpus / name, "xx", "en") for name in ("train", "valid")}
    options = PrepareOptions("xx", "en", 100, pretokenizer="moses", subwords="subword-nmt")
    prepare_parallel(splits, options, tmp_path / "bin")
    (tmp_path / "bin" / "preprocessing.json").unlink()
    run_training(tmp_path / "bin", tmp_path / "lstm", "--max-epoch 8", model=LSTM_FLAGS)
    assert "--bpe-codes" in run_expecting_error("fairseq-cwr export lstm --out a", cwd=tmp_path)
    run_command(
        "fairseq-cwr export lstm --out a --pretokenizer moses --bpe-codes bin/bpe.codes",
        cwd=tmp_path,
    )
    run_command("fairseq-cwr export", trained_model, "--out b", cwd=tmp_path)
    message = run_expecting_error("fairseq-cwr export", trained_model, "lstm --out c", cwd=tmp_path)
    assert "are not the ones" in message
    assert not (tmp_path / "c").exists()
    shutil.rmtree(tmp_path / "bin")
    bpe_export, chinese_export = (
        (tmp_path / name).rename(tmp_path / f"moved {name}") for name in "ab"
    )

    line = next(read_pairs(raw_corpus / "test", "xx", "en"))[0]
    translations = [
        run_command("fairseq-cwr translate", directory, stdin=text).stdout.strip()
        for directory, text in ((bpe_export, line), (chinese_export, "北京学生。"))
    ]
    args = bpe_export, line, chinese_export, "北京 学生 。"
    command = [sys.executable, "-c", TRANSLATE_WITHOUT_PLUGIN_PROGRAM, *args]
    output_lines = subprocess.check_output(command, text=True, cwd=tmp_path).splitlines()
    assert [line[3:] for line in output_lines if line.startswith("=> ")] == translations
    assert translations[0].startswith("the ")
    assert translations[1] == "east one."


def test_export_rejects_non_empty_output_directory(trained_model):
    message = run_expecting_error("fairseq-cwr export", trained_model, "--out", trained_model)
    assert "is not an empty directory" in message

"""`export --format ctranslate2`, and translation with its output."""

import shutil
import subprocess
import sys

import pytest
import torch

from fairseq_cwr.errors import InputError
from fairseq_cwr.textfile import read_lines
from tests.decoding.translation_runs import (
    CHINESE,
    ENGLISH,
    MIN_MATCH_COUNT,
    count_matches,
    translate_lines,
    translate_nbest,
)
from tests.support.beam_search import UNTIED_TRANSFORMER_FLAGS
from tests.support.commands import run_command, run_expecting_error
from tests.support.in_process import build_training_objects
from tests.support.stored import STORED_DIRECTORY
from tests.support.training import LSTM_FLAGS

ctranslate2 = pytest.importorskip("ctranslate2")
pytestmark = pytest.mark.e2e

EXPORT_COMMAND = "fairseq-cwr export --format ctranslate2"
TRANSLATE_WITHOUT_TORCH_PROGRAM = """
import sys
from fairseq_cwr import Translator, cli
assert cli.main(["translate", sys.argv[1]]) == 0
print(Translator(sys.argv[1])("北京学生。"))
assert not {"torch", "fairseq"} & set(sys.modules)
"""


def block_ctranslate2():
    sys.modules["ctranslate2"] = None


def write_model(model, directory):
    from fairseq_cwr.decoding.ctranslate2_conversion import write_ctranslate2_model

    write_ctranslate2_model(model, directory, None)


@pytest.fixture(scope="module")
def export_directory(trained_model, tmp_path_factory):
    directory = tmp_path_factory.mktemp("ctranslate2") / "model"
    run_command(EXPORT_COMMAND, trained_model, "--out", directory)
    return directory


@pytest.mark.parametrize(
    "flags",
    [
        "",
        "--encoder-normalize-before --decoder-attention-heads 4 --activation-fn gelu",
        "--decoder-normalize-before --no-decoder-final-norm --activation-fn gelu_accurate",
        "--encoder-learned-pos --decoder-learned-pos --layernorm-embedding --no-scale-embedding",
        "--decoder-embed-dim 24 --decoder-output-dim 8 --decoder-layers 2",
    ],
)
def test_converted_model_has_fairseq_log_probabilities(data_bin, tmp_path, flags):
    task, model, _, batch = build_training_objects(data_bin, flags, UNTIED_TRANSFORMER_FLAGS)
    for parameter in model.parameters():
        parameter.data += 0.2 * torch.randn_like(parameter)
    write_model(model.eval(), tmp_path)
    log_probs = model.get_normalized_probs(model(**batch["net_input"]), log_probs=True)
    expected = log_probs.gather(2, batch["target"][:, :, None])[:, :, 0][batch["target"] != 1]
    sources, targets = (
        [task.source_dictionary.string(row[row != 1]).split() for row in tokens]
        for tokens in (batch["net_input"]["src_tokens"], batch["target"])
    )
    results = ctranslate2.Translator(str(tmp_path)).score_batch(sources, targets)
    actual = [value for result in results for value in result.log_probs]
    assert actual == pytest.approx(expected.tolist(), abs=1e-4)


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (LSTM_FLAGS, "this LSTMModel"),
        (f"{UNTIED_TRANSFORMER_FLAGS} --activation-fn tanh", "--activation-fn tanh"),
        (f"{UNTIED_TRANSFORMER_FLAGS} --no-token-positional-embeddings", "--no-token-positional"),
        (UNTIED_TRANSFORMER_FLAGS, "diverged"),
    ],
    ids=["lstm", "activation", "positions", "diverged"],
)
def test_conversion_rejects_unsupported_models(data_bin, tmp_path, flags, expected):
    model = build_training_objects(data_bin, model=flags)[1]
    next(model.parameters()).data[0] = torch.nan
    with pytest.raises(InputError, match=expected):
        write_model(model, tmp_path)


def test_export_translates_like_checkpoint(trained_model, export_directory):
    edge_cases = ["", "北京\r学生\u2028。", "\uf963京学生。", "".join(CHINESE), "</s> <pad> 🙂"]
    lines, flags = [*CHINESE, *edge_cases], "--nbest 2 --lenpen 0.6"
    actual, expected = (
        translate_nbest(model, lines, flags) for model in (export_directory, trained_model)
    )
    assert list(map(len, actual)) == list(map(len, expected))
    for (best, *_), ((text, score), *_) in zip(actual, expected, strict=True):
        assert best == (text, pytest.approx(score, rel=0.02))


def test_export_translates_without_importing_torch(export_directory):
    # The parent is a run directory, whose export is `model`.
    command = [sys.executable, "-c", TRANSLATE_WITHOUT_TORCH_PROGRAM, export_directory.parent]
    output = subprocess.check_output(command, input="北京。\n", encoding="utf-8")
    assert output == "east.\neast one.\n"


def test_int8_average_translates_both_directions(bidirectional_run, export_directory, tmp_path):
    checkpoints = bidirectional_run / "399.pt", bidirectional_run / "400.pt"
    run_command(EXPORT_COMMAND, *checkpoints, "--quantization int8 --out", tmp_path)
    assert count_matches(translate_lines(tmp_path, CHINESE), ENGLISH) >= MIN_MATCH_COUNT
    assert (
        count_matches(translate_lines(tmp_path, ENGLISH, "--reverse"), CHINESE) >= MIN_MATCH_COUNT
    )
    assert ctranslate2.Translator(str(tmp_path)).compute_type.startswith("int8")
    assert ctranslate2.Translator(str(export_directory)).compute_type == "float32"


def test_export_stores_tied_embeddings_once(trained_model, export_directory):
    state = torch.load(trained_model / "checkpoint_best.pt", weights_only=False)
    embedding = state["model"]["decoder.embed_tokens.weight"].numpy().tobytes()
    assert (export_directory / "model.bin").read_bytes().count(embedding) == 1


def test_stored_fairseq_export_converts(tmp_path):
    run_command(EXPORT_COMMAND, STORED_DIRECTORY / "export", "--out", tmp_path)
    sources = read_lines(STORED_DIRECTORY / "bin" / "test.zh")
    assert translate_lines(tmp_path, sources) == read_lines(STORED_DIRECTORY / "translations.en")


def test_commands_report_invalid_use_of_export(trained_model, export_directory, tmp_path):
    translate = "fairseq-cwr translate", export_directory
    for command, expected in [
        ((*translate, "--reverse"), "not bidirectional"),
        ((*translate, "--data bin"), "remove --data"),
        ((*translate, "--lowercase"), "remove the preprocessing flags"),
        (("fairseq-cwr export --out new", export_directory), "can only translate"),
        (("fairseq-cwr export --out new --quantization int8", trained_model), "needs --format"),
    ]:
        assert expected in run_expecting_error(*command)
    for command in translate, (EXPORT_COMMAND, trained_model, "--out new"):
        assert "pip install ctranslate2" in run_expecting_error(*command, setup=block_ctranslate2)
    for name in "model.bin", "translator.json":
        damaged = shutil.copytree(export_directory, tmp_path / name / "model")
        (damaged / name).write_bytes((damaged / name).read_bytes()[:60])
        assert "export the model again" in run_expecting_error("fairseq-cwr translate", damaged)

"""fairseq's own commands and classes on a model trained with noise."""

import re
from types import SimpleNamespace

import pytest
import sacrebleu
import torch

from fairseq_cwr.corpus.preprocessing import Preprocessing
from fairseq_cwr.textfile import read_lines
from tests.support.commands import run_command
from tests.support.in_process import build_training_objects
from tests.support.toy_language import TOY_TRAINING_FLAGS
from tests.support.training import (
    LSTM_FLAGS,
    TRANSFORMER_FLAGS,
    load_checkpoint,
    run_training,
    write_hydra_config,
)

pytestmark = pytest.mark.e2e


def run_decoding(command, trained_model, *flags, **options):
    model = "--path", trained_model / "checkpoint_best.pt", "--user-dir fairseq_cwr"
    output = run_command(command, trained_model.parent / "bin", *model, *flags, **options).stdout
    hypotheses = re.findall(r"^D-(\d+)\t\S+\t(.*)$", output, re.MULTILINE)
    return [text for _, text in sorted(hypotheses, key=lambda pair: int(pair[0]))], output


@pytest.fixture(scope="module")
def translations(trained_model):
    source = (trained_model.parent / "bin" / "test.zh").read_text(encoding="utf-8")
    return run_command("fairseq-cwr translate", trained_model, stdin=source).stdout.splitlines()


@pytest.mark.parametrize(
    "flags",
    [
        "--task translation_perturb",
        "--task translation_perturb --remove-bpe sentencepiece",
        "--remove-bpe sentencepiece",
    ],
)
def test_generate_prints_raw_text_for_every_line_without_noise(trained_model, translations, flags):
    assert len(translations) == 21
    assert run_decoding("fairseq-generate", trained_model, flags)[0] == translations


def test_interactive_accepts_pieces_and_raw_text(trained_model, translations):
    data = trained_model.parent / "bin"
    raw = read_lines(data / "test.zh")
    pieces = map(" ".join, Preprocessing.read(data).load_codec("zh").encode(raw))
    flags = "--task translation_perturb --buffer-size 42 --batch-size 42"
    lines, _ = run_decoding(
        "fairseq-interactive", trained_model, flags, stdin="\n".join([*pieces, *raw])
    )
    assert lines == translations * 2


def test_generate_warns_about_truncated_output(trained_model):
    _, output = run_decoding(
        "fairseq-generate", trained_model, "--task translation_perturb --max-len-b 2"
    )
    assert "translations were truncated at the maximum output length" in output


@pytest.mark.parametrize(
    "architecture", [TRANSFORMER_FLAGS, LSTM_FLAGS], ids=["transformer", "lstm"]
)
def test_default_output_limit_depends_on_each_source_length(data_bin, architecture):
    task, model, _, _ = build_training_objects(data_bin, model=architecture)
    lengths = [101, 100, 5]
    dataset = task.build_dataset_for_inference([torch.full((n,), 300) for n in lengths], lengths)
    batch = dataset.collater([dataset[row] for row in range(3)])
    generator = task.build_generator([model.eval()], SimpleNamespace(beam=1))
    search_step = generator.search.step
    eos_penalty = torch.zeros(len(task.target_dictionary)).index_fill(0, torch.tensor(2), -1e4)
    generator.search.step = lambda step, scores, *args: search_step(
        step, scores + eos_penalty, *args
    )

    hypotheses = task.inference_step(generator, [model], batch)

    assert [len(best["tokens"]) - 1 for (best,) in hypotheses] == [400, 200, 200]
    assert all(best["is_truncated"] for (best,) in hypotheses)


def test_validate_reproduces_validation_loss_on_every_line(trained_model):
    checkpoint = trained_model / "checkpoint_last.pt"
    flags = "--task translation_perturb --max-tokens 400 --log-format json --path"
    result = run_command(
        "fairseq-validate",
        trained_model.parent / "bin",
        "--user-dir fairseq_cwr",
        flags,
        checkpoint,
    )
    (record,) = result.parse_log_records("valid")
    expected = load_checkpoint(checkpoint)["extra_state"]["val_loss"]
    assert float(record["loss"]) == pytest.approx(expected)
    assert float(record["bsz"]) == 13


def test_eval_bleu_matches_sacrebleu_on_chinese(trained_model, tmp_path):
    data = trained_model.parent / "bin"
    flags = "-s en -t zh --max-epoch 15 --validate-interval 15 --save-interval 15 --eval-bleu"
    (record,) = run_training(data, tmp_path, TOY_TRAINING_FLAGS, flags).parse_log_records("valid")
    source = (data / "valid.en").read_text(encoding="utf-8")
    lines = run_command("fairseq-cwr translate", tmp_path, stdin=source).stdout.splitlines()
    expected = sacrebleu.corpus_bleu(lines, [read_lines(data / "valid.zh")], tokenize="zh").score
    assert float(record["bleu"]) == pytest.approx(expected, abs=0.01)
    assert expected > 1


def test_from_pretrained_loads_checkpoint_with_safe_loader(trained_model):
    from fairseq.models.transformer import TransformerModel

    data = trained_model.parent / "bin"
    model = TransformerModel.from_pretrained(
        str(trained_model),
        "checkpoint_best.pt",
        str(data),
        bpe="sentencepiece",
        sentencepiece_model=str(data / "spm.model"),
    )
    assert model.eval().translate(["北京 学生 。", "朋友 。"]) == ["east one.", "net."]


def test_hydra_trains_and_resumes(data_bin, tmp_path):
    task = {"_name": "translation_perturb", "data": str(data_bin), "perturb_method": "utr"}
    write_hydra_config(tmp_path, task, user_dir="fairseq_cwr", log_format="json")
    for epoch in (1, 2):
        flags = f"--config-name run optimization.max_epoch={epoch} +task.perturb_rate=0.5"
        output = run_command("fairseq-hydra-train --config-dir", tmp_path, flags).stdout
        (changed_fraction,) = re.findall(r'"train_src_changed": "([\d.]+)"', output)
        assert float(changed_fraction) == pytest.approx(0.5, abs=0.06)
        assert output.count("noise: --perturb-method utr --perturb-rate 0.5") == 1

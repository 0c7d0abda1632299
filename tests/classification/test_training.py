"""End-to-end tests of classification with `fairseq-train` and `fairseq-cwr predict`."""

import math
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from sklearn import metrics

from fairseq_cwr.textfile import read_lines
from tests.support.classification import (
    BILSTM_FLAGS,
    TEXTCNN_FLAGS,
    build_train_command,
    generate_examples,
    predict_labels,
    prepare_for_encoder,
    run_training,
)
from tests.support.commands import run_command, run_expecting_error, use_loopback_interface
from tests.support.training import format_rank_flags, have_equal_weights

pytestmark = pytest.mark.e2e

CONVERGENCE_FLAGS = "--max-epoch 4 --perturb-rate 0.05"
BEST_F1_FLAGS = "--best-checkpoint-metric macro_f1 --maximize-best-checkpoint-metric"


@pytest.mark.parametrize("model", [BILSTM_FLAGS, TEXTCNN_FLAGS])
def test_classifier_converges_and_predicts_in_input_order(labelled_directory, tmp_path, model):
    run_training(labelled_directory, tmp_path, CONVERGENCE_FLAGS, model=model)
    texts, labels = zip(*generate_examples(101, seed=5), strict=True)
    lines = "\ufeff" + "\r\n".join([*texts, "", "the day " * 600])
    predictions = predict_labels(tmp_path, stdin=lines)
    assert len(predictions) == 103
    assert metrics.accuracy_score(labels, predictions[:101]) > 0.95


@pytest.mark.parametrize("family", ["bert", "roberta"])
def test_encoder_converges_and_checkpoint_loads_without_pretrained_model(
    csv_path, encoder_directories, tmp_path, family
):
    from fairseq_cwr.decoding.predictor import Predictor

    encoder_copy = shutil.copytree(encoder_directories[family], tmp_path / "encoder")
    data = tmp_path / "data"
    prepare_for_encoder(csv_path, encoder_copy, data)
    noise = "--embed-noise rpn --perturb-method " + {"bert": "cwr-l", "roberta": "wd"}[family]
    result = run_training(
        data, tmp_path / "run", CONVERGENCE_FLAGS, noise, "--lr 0.01", model="--arch hf_encoder"
    )
    assert float(result.parse_log_records("train")[0]["src_changed"]) > 0
    shutil.rmtree(encoder_copy)
    moved_data = data.rename(tmp_path / "moved")
    predictions = Predictor(tmp_path / "run", data=moved_data, cpu=True).predict_split("test")
    assert metrics.accuracy_score(read_lines(moved_data / "test.labels"), predictions) > 0.95
    if family == "bert":
        command = build_train_command(moved_data, tmp_path / "sr", "--perturb-method sr")
        assert "fixed segmentation" in run_expecting_error(*command)


def test_logged_metrics_match_scikit_learn_on_clean_split(labelled_directory, tmp_path):
    import torch

    from fairseq_cwr.decoding.checkpoint import Checkpoint

    flags = "--lr 0.004 --max-epoch 3 --perturb-method wr --batch-size-valid 5"
    result = run_training(labelled_directory, tmp_path, flags, BEST_F1_FLAGS)
    records = result.parse_log_records("valid")
    best = max(reversed(records), key=lambda record: float(record["macro_f1"]))
    labels = read_lines(labelled_directory / "valid.labels")
    predictions = predict_labels(tmp_path, "--split valid")
    expected = {
        "accuracy": metrics.accuracy_score(labels, predictions),
        "macro_f1": metrics.f1_score(labels, predictions, average="macro"),
        "mcc": metrics.matthews_corrcoef(labels, predictions),
    }
    assert 0 < expected["mcc"] < 1
    for name, score in expected.items():
        assert float(best[name]) == pytest.approx(score, abs=1e-5)

    model, task = Checkpoint.load(tmp_path).build_model(labelled_directory)
    rows = task.data.read_sentences("valid").tolist()
    logits = torch.cat([model.eval()(torch.tensor([row]))[0] for row in rows]).detach()
    loss_in_nats = metrics.log_loss(labels, logits.double().softmax(-1), labels=task.data.classes)
    assert float(best["loss"]) == pytest.approx(loss_in_nats / math.log(2), abs=2e-4)

    plugin_args = ["--user-dir fairseq_cwr --task classification_perturb --num-workers 0"]
    checkpoint_args = ["--path", tmp_path / "checkpoint_best.pt"]
    validated = run_command(
        "fairseq-validate", labelled_directory, *plugin_args, *checkpoint_args, "--batch-size 8"
    )
    assert f"macro_f1 {best['macro_f1']}" in validated.stdout + validated.stderr


@pytest.fixture(scope="module")
def baseline(labelled_directory, tmp_path_factory):
    save_dir = tmp_path_factory.mktemp("baseline")
    run_training(labelled_directory, save_dir, "--perturb-method none")
    return save_dir


@pytest.mark.parametrize(
    "flags",
    [
        "--perturb-method cwr-l --num-workers 1",
        "--perturb-method sr --perturb-alpha 0.1",
        "--perturb-method wd --consistency-weight 1",
        "--embed-noise rpn --freelb-steps 2",
    ],
)
def test_noise_changes_weights_and_resume_is_exact(labelled_directory, baseline, tmp_path, flags):
    uninterrupted = run_training(labelled_directory, tmp_path / "uninterrupted", flags)
    run_training(labelled_directory, tmp_path / "resumed", flags, "--max-update 25")
    resumed = run_training(labelled_directory, tmp_path / "resumed", flags)
    assert have_equal_weights(tmp_path / "uninterrupted", tmp_path / "resumed")
    assert not have_equal_weights(tmp_path / "uninterrupted", baseline)
    assert (
        uninterrupted.parse_log_records("train")[-1]["macro_f1"]
        == resumed.parse_log_records("train")[-1]["macro_f1"]
    )


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--best-checkpoint-metric mcc", "worst mcc: add --maximize-best-checkpoint-metric"),
        ("--maximize-best-checkpoint-metric", "worst loss: remove"),
        ("--best-checkpoint-metric bleu", "not bleu"),
        ("--criterion cross_entropy", "needs --criterion classification"),
        ("--perturb-target-rate 0.1", "no decoder"),
        ("--max-tokens 4", "do not fit in --max-tokens 4"),
        ("--arch hf_encoder", "prepare the data with --pretrained"),
        ("--arch transformer", "is not a classifier"),
        ("--arch textcnn --kernel-sizes 3,0", "--kernel-sizes must be comma-separated"),
    ],
)
def test_training_rejects_invalid_flags(labelled_directory, tmp_path, flags, message):
    assert message in run_expecting_error(
        *build_train_command(labelled_directory, tmp_path, flags, model="--arch bilstm")
    )


def test_predict_rejects_reordered_classes_and_unknown_split(
    labelled_directory, baseline, tmp_path
):
    other_data = shutil.copytree(labelled_directory, tmp_path / "other")
    (other_data / "dict.labels.txt").write_text("bad 1\nNA 1\nvery good 1\n")
    assert "was trained with" in run_expecting_error(
        "fairseq-cwr predict", baseline, "--data", other_data
    )
    assert "no split 'dev'" in run_expecting_error("fairseq-cwr predict", baseline, "--split dev")


def test_two_ranks_log_same_metrics_as_gradient_accumulation(labelled_directory, tmp_path):
    """Both splits have an odd number of batches, so the second rank's last one is empty."""
    flags = "--dropout 0 --optimizer sgd --lr 0.5 --embed-noise rpn --embed-noise-rate 0"

    def run_rank(rank):
        rank_flags = format_rank_flags(rank, tmp_path / "rendezvous")
        command = build_train_command(labelled_directory, tmp_path / "two", flags, rank_flags)
        return run_command(*command, setup=use_loopback_interface)

    with ThreadPoolExecutor() as pool:
        two_ranks, _ = pool.map(run_rank, (0, 1))
    one_rank = run_training(labelled_directory, tmp_path / "one", flags, "--update-freq 2")
    for split in ("train", "valid"):
        for name in ("loss", "accuracy", "macro_f1", "mcc"):
            scores = [
                float(result.parse_log_records(split)[-1][name]) for result in (one_rank, two_ranks)
            ]
            assert scores[0] == pytest.approx(scores[1], abs=2e-4)


def test_fine_tuning_maps_output_rows_by_label(labelled_directory, baseline, tmp_path):
    other_data = shutil.copytree(labelled_directory, tmp_path / "other")
    labels = other_data / "dict.labels.txt"
    labels.write_text("".join(reversed(labels.read_text().splitlines(keepends=True))))
    parent = "--finetune-from-model", baseline / "checkpoint_best.pt"
    run_training(other_data, tmp_path / "child", "--lr 0 --max-update 1", *parent)
    expected = predict_labels(baseline, "--split test")
    assert predict_labels(tmp_path / "child", "--split test") == expected
    assert len(set(expected)) == 3

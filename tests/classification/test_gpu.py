"""Training classifiers on a GPU."""

import pytest
from sklearn import metrics

from fairseq_cwr.textfile import read_lines
from tests.support.classification import (
    BILSTM_FLAGS,
    TEXTCNN_FLAGS,
    build_train_command,
    predict_labels,
    prepare_for_encoder,
)
from tests.support.gpu import requires_gpu, train_on_gpu

pytestmark = [pytest.mark.e2e, requires_gpu]


def assert_training_converges(data, save_dir, flags, model):
    train_on_gpu(build_train_command(data, save_dir, "--max-epoch 6", flags, model=model))
    predictions = predict_labels(save_dir, "--split test")
    assert metrics.accuracy_score(read_lines(data / "test.labels"), predictions) > 0.9
    assert predictions == predict_labels(save_dir, "--split test --cpu")


@pytest.mark.parametrize(
    ("model", "flags"),
    [
        (BILSTM_FLAGS, "--perturb-method sr --consistency-weight 1 --fp16"),
        (BILSTM_FLAGS, "--perturb-method wd --perturb-rate 0.05 --amp"),
        (TEXTCNN_FLAGS, "--embed-noise rpn --freelb-steps 2 --fp16"),
    ],
)
def test_classifier_converges_in_mixed_precision(labelled_directory, tmp_path, model, flags):
    assert_training_converges(labelled_directory, tmp_path, flags, model)


def test_encoder_converges_in_mixed_precision(csv_path, encoder_directories, tmp_path):
    data = tmp_path / "data"
    prepare_for_encoder(csv_path, encoder_directories["bert"], data)
    flags = "--perturb-method cwr-l --perturb-rate 0.05 --embed-noise sapn --lr 0.01 --fp16"
    assert_training_converges(data, tmp_path / "run", flags, "--arch hf_encoder")

"""Each trainer has the default rate of the corresponding fairseq task."""

import pytest

from fairseq_cwr.huggingface import NoisySeq2SeqTrainer, NoisyTrainer
from fairseq_cwr.huggingface.collator import SOURCE_NOISE_KEY
from tests.support.encoder_decoders import build_model, build_trainer


@pytest.mark.parametrize(
    ("trainer_class", "expected_rate", "other_rate"),
    [(NoisyTrainer, 0.2, 0.1), (NoisySeq2SeqTrainer, 0.1, 0.2)],
)
def test_default_noise_equals_that_of_rate(trainer_class, expected_rate, other_rate, tmp_path):
    def sample_noisy_ids(rate):
        trainer = build_trainer(build_model("t5"), tmp_path, (), trainer_class, perturb_rate=rate)
        trainer.perturbing_collator.set_epoch(1)
        return [batch[SOURCE_NOISE_KEY].tolist() for batch in trainer.get_train_dataloader()]

    assert sample_noisy_ids(None) == sample_noisy_ids(expected_rate) != sample_noisy_ids(other_rate)

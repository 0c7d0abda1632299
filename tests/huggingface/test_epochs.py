"""Each epoch gets new token noise, however the previous one ended."""

import pytest
import transformers

from tests.support.encoder_decoders import build_model, build_trainer


class StopEachEpoch(transformers.TrainerCallback):
    def on_step_end(self, args, state, control, **_):
        control.should_epoch_stop = True


class StopTraining(transformers.TrainerCallback):
    def on_step_end(self, args, state, control, **_):
        control.should_training_stop = True


def build_recording_trainer(directory, arguments, callbacks=()):
    """Return a trainer with two batches in an epoch, and the list of its noisy batches."""
    model, batches = build_model("t5"), []
    model.encoder.embed_tokens.register_forward_hook(
        lambda _, args, __: batches.append(args[0].tolist())
    )
    arguments = {"per_device_train_batch_size": 4, "num_train_epochs": 3, **arguments}
    options = {"perturb_method": "wr", "perturb_rate": 1, "callbacks": list(callbacks)}
    return build_trainer(model, directory, arguments, **options), batches


@pytest.fixture(scope="module")
def complete_batches(tmp_path_factory):
    trainer, batches = build_recording_trainer(tmp_path_factory.mktemp("complete"), {})
    trainer.train()
    assert len({str(batch) for batch in batches}) == 6
    return batches


def test_epochs_that_end_early_get_the_noise_of_complete_epochs(complete_batches, tmp_path):
    trainer, batches = build_recording_trainer(tmp_path, {}, [StopEachEpoch])
    trainer.train()
    assert batches == complete_batches[::2]
    trainer.train()  # A new run starts from the first epoch.
    assert batches == 2 * complete_batches[::2]


@pytest.mark.parametrize("strategy", ["steps", "epoch"])
def test_resuming_after_an_early_end_does_not_repeat_noise(complete_batches, tmp_path, strategy):
    arguments = {"save_strategy": strategy, "save_steps": 1}
    arguments |= {"restore_callback_states_from_checkpoint": strategy == "epoch"}
    build_recording_trainer(tmp_path, arguments, [StopEachEpoch])[0].train()
    trainer, batches = build_recording_trainer(tmp_path, arguments)
    trainer.train(str(tmp_path / "checkpoint-2"))
    assert batches[:2] == complete_batches[4:]


def test_resuming_a_stopped_run_continues_its_epoch(complete_batches, tmp_path):
    build_recording_trainer(tmp_path, {"save_strategy": "epoch"}, [StopTraining])[0].train()
    trainer, batches = build_recording_trainer(tmp_path, {})
    trainer.train(str(tmp_path / "checkpoint-1"))
    assert batches == complete_batches[1:]

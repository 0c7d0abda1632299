import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch.utils.data import DataLoader

from fairseq_cwr import InputError, Perturber, Vocabulary
from fairseq_cwr.embedding import FreeLB, PassPlan, RandomPositionNoise, SaltAndPepperNoise
from tests.support.classification import CUE_WORDS, generate_examples
from tests.support.gpu import requires_gpu

pytest.importorskip("accelerate")
transformers = pytest.importorskip("transformers")

from fairseq_cwr.huggingface import NoisyTrainer, Numbered, PerturbingCollator  # noqa: E402
from tests.support.encoder_decoders import build_model, build_tokenizer  # noqa: E402

DOC_PATH = Path(__file__).parents[2] / "docs" / "huggingface.md"


@pytest.fixture(scope="module")
def tokenizer(encoder_directories):
    return transformers.AutoTokenizer.from_pretrained(encoder_directories["bert"])


@pytest.fixture(scope="module")
def rows(tokenizer):
    return [
        {**tokenizer(text), "label": list(CUE_WORDS).index(label), "text": text}
        for text, label in generate_examples(20)
    ]


@pytest.fixture
def make_trainer(encoder_directories, tokenizer, rows, tmp_path):
    """Return a factory of trainers whose `embedding_calls` records each pass's mode and ids."""

    def build_trainer(trainer_class=NoisyTrainer, arguments=(), dropout=0.0, **noise):
        torch.manual_seed(0)
        model = transformers.AutoModelForSequenceClassification.from_pretrained(
            encoder_directories["bert"],
            num_labels=3,
            hidden_dropout_prob=dropout,
            attention_probs_dropout_prob=dropout,
        )
        defaults = {"num_train_epochs": 2, "learning_rate": 0.1, "optim": "sgd", "max_grad_norm": 0}
        defaults |= {"report_to": "none", "use_cpu": True, "save_strategy": "no"}
        args = transformers.TrainingArguments(str(tmp_path), **{**defaults, **dict(arguments)})
        trainer = trainer_class(
            model, args, train_dataset=rows, processing_class=tokenizer, **noise
        )
        trainer.embedding_calls = []
        model.get_input_embeddings().register_forward_hook(
            lambda layer, ids, _: trainer.embedding_calls.append((layer.training, ids[0]))
        )
        return trainer

    return build_trainer


def train_and_get_weights(trainer, **options):
    trainer.train(**options)
    return torch.cat([weights.detach().flatten() for weights in trainer.model.parameters()])


def test_collator_matches_perturber_in_persistent_workers(tokenizer, rows):
    rows = [{"input_ids": row["input_ids"], "label": row["label"]} for row in rows]
    pieces = tokenizer.convert_ids_to_tokens(range(len(tokenizer)))
    corpus = [row["input_ids"] for row in rows]
    perturb = Perturber("cwr-l", Vocabulary(pieces, range(4), pad_id=0), corpus, 0.9, seed=3)
    collator = PerturbingCollator(tokenizer, rows, "cwr-l", 0.9, seed=3)
    worker_options = {"num_workers": 1, "persistent_workers": True}
    loader = DataLoader(Numbered(rows), 20, collate_fn=collator, **worker_options)
    clean, ids_by_epoch = tokenizer.pad(rows, return_tensors="pt"), []
    for epoch in (0, 1):
        collator.set_epoch(epoch)
        (batch,) = loader
        expected = perturb(clean["input_ids"], epoch=epoch, sentence_ids=range(20))
        assert batch["input_ids"].equal(expected)
        assert batch["labels"].equal(clean["label"])
        ids_by_epoch.append(batch["input_ids"])
    assert not ids_by_epoch[0].equal(ids_by_epoch[1])


def test_collator_rejects_invalid_usage(tokenizer, rows):
    collator = PerturbingCollator(tokenizer, rows)
    with pytest.raises(InputError, match="set_epoch"):
        collator([Numbered(rows)[0]])
    collator.set_epoch(1)
    with pytest.raises(InputError, match="Numbered"):
        collator(rows)
    with pytest.raises(InputError, match="use NoisyTrainer"):
        PerturbingCollator(tokenizer, rows, "wd")(rows)
    with pytest.raises(InputError, match="fixes the segmentation"):
        PerturbingCollator(tokenizer, rows, "sr")
    with pytest.raises(InputError, match="not a stream"):
        PerturbingCollator(tokenizer, iter(rows))


def test_trainer_without_noise_is_bitwise_equal_to_baseline(make_trainer):
    baseline = train_and_get_weights(make_trainer(transformers.Trainer, dropout=0.1))
    assert train_and_get_weights(
        make_trainer(perturb_method="wr", perturb_rate=0, dropout=0.1)
    ).equal(baseline)
    assert not train_and_get_weights(make_trainer(dropout=0.1)).equal(baseline)


@pytest.mark.parametrize(
    "plan", [PassPlan(RandomPositionNoise(0), copies=2), PassPlan(freelb=FreeLB(3, 0, 0))]
)
def test_trainer_averages_passes_under_gradient_accumulation(make_trainer, plan):
    arguments = {"gradient_accumulation_steps": 2}
    baseline, multi_pass = (
        make_trainer(transformers.Trainer, arguments),
        make_trainer(NoisyTrainer, arguments, plan=plan),
    )
    torch.testing.assert_close(train_and_get_weights(multi_pass), train_and_get_weights(baseline))
    assert len(multi_pass.embedding_calls) == 3 * len(baseline.embedding_calls)
    losses = [trainer.state.log_history[-1]["train_loss"] for trainer in (multi_pass, baseline)]
    assert losses[0] == pytest.approx(losses[1], rel=1e-5)


@pytest.mark.parametrize(
    "noise",
    [
        {"perturb_method": "wd"},
        {"plan": PassPlan(RandomPositionNoise(0.3))},
        {"plan": PassPlan(SaltAndPepperNoise(0.3))},
        {"plan": PassPlan(freelb=FreeLB(2, step_size=0.5, init_range=0))},
    ],
)
def test_embedding_noise_affects_training_but_not_evaluation(make_trainer, rows, noise):
    noisy, baseline = make_trainer(**noise), make_trainer(transformers.Trainer)
    assert noisy.evaluate(rows)["eval_loss"] == baseline.evaluate(rows)["eval_loss"]
    assert not torch.allclose(
        train_and_get_weights(noisy), train_and_get_weights(baseline), atol=1e-4
    )


def test_token_noise_varies_by_epoch_and_skips_clean_pass_and_evaluation(make_trainer, rows):
    arguments = {"per_device_train_batch_size": 20, "per_device_eval_batch_size": 20}
    plan = PassPlan(RandomPositionNoise(0.1))
    trainer = make_trainer(arguments=arguments, perturb_method="wr", perturb_rate=0.5, plan=plan)
    trainer.train()
    trainer.evaluate(rows)
    assert [is_training for is_training, _ in trainer.embedding_calls] == [True] * 4 + [False]
    clean, first, clean_again, second, evaluated = (
        sorted([token for token in row if token] for row in ids.tolist())
        for _, ids in trainer.embedding_calls
    )
    assert clean == clean_again == evaluated == sorted(row["input_ids"] for row in rows)
    assert clean != first != second != clean


@requires_gpu
@pytest.mark.parametrize("precision", ["fp16", "bf16"])
@pytest.mark.parametrize("method", ["cwr-l", "wd"])
def test_combined_noise_reduces_loss_in_mixed_precision(make_trainer, rows, method, precision):
    arguments = {"use_cpu": False, precision: True, "num_train_epochs": 30}
    plan = PassPlan(RandomPositionNoise(0.1), freelb=FreeLB(2))
    trainer = make_trainer(arguments=arguments, perturb_method=method, perturb_rate=0.05, plan=plan)
    initial_loss = trainer.evaluate(rows)["eval_loss"]
    assert train_and_get_weights(trainer).is_cuda
    assert trainer.evaluate(rows)["eval_loss"] < 0.8 * initial_loss


@pytest.mark.parametrize("step", [3, 4])
def test_resumed_training_matches_uninterrupted_run(make_trainer, tmp_path, step):
    options = {"arguments": {"save_strategy": "steps", "save_steps": 1}, "perturb_method": "wr"}
    uninterrupted = train_and_get_weights(make_trainer(**options))
    checkpoint = str(tmp_path / f"checkpoint-{step}")
    assert train_and_get_weights(make_trainer(**options), resume_from_checkpoint=checkpoint).equal(
        uninterrupted
    )


@pytest.mark.e2e
def test_huggingface_examples_run_without_fairseq(tmp_path):
    examples = re.findall(r"```python\n(.*?)```", DOC_PATH.read_text(encoding="utf-8"), re.DOTALL)
    code = "\n".join(["import sys; sys.modules['fairseq'] = None", *examples])
    assert "NoisySeq2SeqTrainer(" in code
    t5_directory = tmp_path / "t5"
    build_model("t5").save_pretrained(t5_directory)
    build_tokenizer().save_pretrained(t5_directory)
    code = code.replace('"google-t5/t5-small"', repr(str(t5_directory)))
    subprocess.run([sys.executable, "-c", code], check=True, cwd=tmp_path)

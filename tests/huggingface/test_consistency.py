"""The trainers' consistency loss, against its formula under autograd."""

import subprocess
import sys

import pytest
import torch
import transformers
from torch.nn.functional import cross_entropy, kl_div

from fairseq_cwr import InputError
from fairseq_cwr.embedding import FreeLB, PassPlan, RandomPositionNoise
from fairseq_cwr.huggingface import NoisySeq2SeqTrainer, NoisyTrainer
from tests.support.encoder_decoders import (
    EOS,
    PIECES,
    UNK,
    build_model,
    build_tokenizer,
    build_trainer,
    flatten_weights,
)

WEIGHT = 2.5
# With no prefixes, the noisy source is known: every piece of text is <unk>.
OPTIONS = {"perturb_method": "utr", "perturb_rate": 1, "perturb_prefixes": ()}


def build_classifier(**options):
    torch.manual_seed(0)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1}
    rates = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
    config = transformers.BertConfig(
        vocab_size=len(PIECES), num_attention_heads=1, initializer_range=0.5, **sizes | rates
    )
    config.update({"num_labels": 3} | options)
    return transformers.BertForSequenceClassification(config)


def get_classifier_options(labels=(0, 1, 2, 0, 1, 2, 1, 1)):
    tokenizer = build_tokenizer()
    rows = [{**tokenizer("a man " * n), "label": label} for n, label in enumerate(labels, 1)]
    return {"trainer_class": NoisyTrainer, "train_dataset": rows, "data_collator": None}


def apply_expected_update(model, batch, form, smoothing):
    """Make one SGD update on all rows. Return the clean cross-entropy and the divergence."""
    ids, labels = batch["input_ids"], batch["labels"]
    noisy_batch = {**batch, "input_ids": ids.masked_fill(ids >= PIECES.index("▁to"), UNK)}
    clean, noisy = (
        model(**inputs).logits[labels != -100].log_softmax(-1) for inputs in (batch, noisy_batch)
    )
    clean_loss, noisy_loss = (
        cross_entropy(x, labels[labels != -100], label_smoothing=smoothing) for x in (clean, noisy)
    )
    divergence = kl_div(noisy, clean, reduction="batchmean", log_target=True)
    loss = clean_loss
    if form == "symmetric":
        divergence = (divergence + kl_div(clean, noisy, reduction="batchmean", log_target=True)) / 2
        loss = (clean_loss + noisy_loss) / 2
    (loss + WEIGHT * divergence).backward()
    torch.optim.SGD(model.parameters(), lr=1).step()
    return clean_loss.item(), divergence.item()


@pytest.mark.parametrize(
    ("form", "smoothing", "batch_size"),
    [("symmetric", 0, 8), ("symmetric", 0.2, 3), ("one-way", 0.2, 2)],
)
@pytest.mark.parametrize("family", ["t5", "m2m_100", "bert"])
def test_update_and_log_match_formula(family, form, smoothing, batch_size, tmp_path):
    is_classifier = family == "bert"
    model, expected = (build_classifier() if is_classifier else build_model(family) for _ in "ab")
    arguments = {"per_device_train_batch_size": batch_size, "gradient_accumulation_steps": 4}
    trainer = build_trainer(
        model,
        tmp_path,
        arguments | {"label_smoothing_factor": smoothing, "logging_steps": 1},
        consistency_weight=WEIGHT,
        consistency_form=form,
        **OPTIONS | (get_classifier_options() if is_classifier else {}),
    )
    trainer.train()
    batch = trainer.data_collator(trainer.train_dataset)
    values = apply_expected_update(expected, batch, form, smoothing)
    torch.testing.assert_close(flatten_weights(model), flatten_weights(expected))
    entry = trainer.state.log_history[0]
    assert (entry["loss"], entry["divergence"]) == pytest.approx(values, rel=1e-3, abs=1e-6)


@pytest.mark.parametrize("family", ["nllb-moe", "switch_transformers"])
def test_router_loss_is_kept(family, tmp_path):
    options = {"output_router_logits": True, "router_aux_loss_coef": 1.0}
    if family == "nllb-moe":
        options |= {"second_expert_policy": "all"}
    else:  # It has router losses only if dense and sparse layers alternate.
        depths = "num_layers", "num_decoder_layers", "encoder_sparse_step", "decoder_sparse_step"
        options |= dict.fromkeys(depths, 2)
    model, expected = (build_model(family, **options) for _ in range(2))
    build_trainer(model, tmp_path, perturb_method="none", consistency_weight=1).train()
    baseline = build_trainer(expected, tmp_path, trainer_class=transformers.Seq2SeqTrainer)
    assert expected(**baseline.data_collator(baseline.train_dataset)).encoder_aux_loss > 0
    baseline.train()
    torch.testing.assert_close(flatten_weights(model), flatten_weights(expected))


def test_bfloat16_update_is_close_to_float32(tmp_path):
    updates = []
    for is_half in False, True:
        model = build_model("m2m_100")
        before = flatten_weights(model)
        options = {"perturb_method": "wd", "consistency_weight": 1}
        build_trainer(model, tmp_path, {"bf16": is_half}, **options).train()
        updates.append(flatten_weights(model) - before)
    assert 0 < (updates[0] - updates[1]).norm() < 0.1 * updates[0].norm()


@pytest.mark.parametrize("step", [1, 2])
def test_resumed_training_matches_uninterrupted_run(tmp_path, step):
    arguments = {"save_strategy": "steps", "save_steps": 1, "num_train_epochs": 2}
    arguments |= {"per_device_train_batch_size": 2, "gradient_accumulation_steps": 2}
    options = {"perturb_method": "wr", "perturb_target_rate": 0.2, "consistency_weight": 1}
    options |= {"plan": PassPlan(RandomPositionNoise(0.1))}
    results = []
    for checkpoint in None, str(tmp_path / f"checkpoint-{step}"):
        model = build_model("t5", dropout_rate=0.1)
        build_trainer(model, tmp_path, arguments, **options).train(checkpoint)
        results.append(flatten_weights(model))
    assert results[0].equal(results[1])


DISTRIBUTED_SCRIPT = """
import sys, torch
from tests.huggingface.test_consistency import *

def train(model, arguments=(), **options):
    arguments = {"per_device_train_batch_size": 2, "ddp_backend": "gloo", **dict(arguments)}
    build_trainer(model, sys.argv[1], arguments, consistency_weight=WEIGHT, **options).train()
    return flatten_weights(model)

accumulation = {"gradient_accumulation_steps": 2}
weights = train(build_model("t5"), accumulation, **OPTIONS)
# BERT has buffers, which DDP overwrites in each forward pass.
train(build_classifier(), **get_classifier_options())
# With LayerDrop, the two views use different parameters.
model = build_model("m2m_100", encoder_layers=4, encoder_layerdrop=0.5)
dropped = train(model, perturb_method="wd")
torch.save((weights, dropped), f"{sys.argv[1]}/{torch.distributed.get_rank()}.pt")
"""


@pytest.mark.e2e
def test_two_processes_match_formula(tmp_path, pytestconfig):
    launcher = ["torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    command = [sys.executable, "-m", *launcher, "--nproc-per-node=2", "--no-python"]
    command += [sys.executable, "-c", DISTRIBUTED_SCRIPT, tmp_path]
    subprocess.run(command, check=True, cwd=pytestconfig.rootpath, timeout=600)
    (weights, dropped), (_, other_dropped) = (torch.load(tmp_path / f"{rank}.pt") for rank in "01")
    expected = build_model("t5")
    trainer = build_trainer(expected, tmp_path)
    apply_expected_update(expected, trainer.data_collator(trainer.train_dataset), "symmetric", 0)
    torch.testing.assert_close(weights, flatten_weights(expected))
    assert dropped.equal(other_dropped)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"consistency_weight": -1}, "0 or more, not -1"),
        ({"consistency_weight": 1, "consistency_form": "both"}, "not 'both'"),
        ({"consistency_form": "one-way"}, "pass a consistency_weight"),
        ({"consistency_weight": 1, "plan": PassPlan(freelb=FreeLB())}, "cannot have freelb"),
        ({"consistency_weight": 1, "compute_loss_func": print}, "remove compute_loss_func"),
        ({"perturb_target_rate": 2}, "perturb_target_rate must be between 0 and 1, not 2"),
        ({"perturb_target_rate": 0.1, "perturb_method": "none"}, "pass a perturb_method"),
        ({"embed_noise_target": True}, "pass a plan"),
        ({"perturb_prefixes": ["German:"]}, "No training row starts with .*'German:'"),
        ({"train_dataset": [{"text": "a"}]}, "Row 0 of the dataset has no 'input_ids'"),
    ],
)
def test_trainer_rejects_invalid_options(options, message, tmp_path):
    with pytest.raises(InputError, match=message):
        build_trainer(build_model("t5"), tmp_path, **options)


def test_trainer_rejects_unsupported_models_and_labels(tmp_path):
    with pytest.raises(InputError, match="needs an encoder-decoder"):
        build_trainer(build_classifier(), tmp_path, perturb_target_rate=0.1)
    model = build_model("encoder-decoder", decoder={"vocab_size": 50})
    with pytest.raises(InputError, match="needs target_tokenizer"):
        build_trainer(model, tmp_path, perturb_target_rate=0.1)
    config = transformers.GPT2Config(vocab_size=9, n_embd=4, n_layer=1, n_head=1, eos_token_id=EOS)
    with pytest.raises(InputError, match="not the language model GPT2LMHeadModel"):
        build_trainer(transformers.GPT2LMHeadModel(config), tmp_path, consistency_weight=1)
    options = get_classifier_options([0.5, 0.7])
    with pytest.raises(InputError, match=r"labels of torch\.float32"):
        build_trainer(build_classifier(), tmp_path, consistency_weight=1, **options).train()


def test_trainer_rejects_subclass_that_skips_consistency(tmp_path):
    class CustomTrainer(NoisySeq2SeqTrainer):
        def compute_loss(self, model, inputs, **_):
            return model(**inputs).loss

    with pytest.raises(InputError, match="does not call super"):
        build_trainer(build_model("t5"), tmp_path, (), CustomTrainer, consistency_weight=1).train()

"""What reaches the encoder and the decoder of each family, under each kind of noise."""

import pytest
import torch
import transformers

from fairseq_cwr.embedding import FreeLB, PassPlan, RandomPositionNoise, SaltAndPepperNoise
from tests.support.encoder_decoders import (
    FAMILIES,
    PIECES,
    PREFIXES,
    UNK,
    build_model,
    build_trainer,
    flatten_weights,
)

FIRST_WORD_ID = PIECES.index("▁to")
TOKEN_NOISE = {"perturb_rate": 1, "perturb_target_rate": 1}
#: Each noise changes every unprotected token. The number is that of the clean passes.
NOISES = {
    "utr": (0, {"perturb_method": "utr", **TOKEN_NOISE}),
    "wd": (1, {"perturb_method": "wd", **TOKEN_NOISE, "consistency_weight": 1}),
    "rpn": (1, {"plan": PassPlan(RandomPositionNoise(1)), "consistency_weight": 1}),
    "sapn": (1, {"plan": PassPlan(SaltAndPepperNoise(1), copies=2)}),
    "freelb": (0, {"plan": PassPlan(freelb=FreeLB(2))}),
}


def record_lookups(model):
    """Record (ids, output, output without hooks) of each word embedding, in order of the calls."""
    lookups = []
    for module in model.modules():
        if isinstance(module, torch.nn.Embedding) and module.num_embeddings == len(PIECES):

            class RecordingEmbedding(type(module)):
                def __call__(self, ids):
                    output = super().__call__(ids)
                    if ids.any():  # LED also embeds a block of padding.
                        lookups.append((ids, output.detach().clone(), self.forward(ids).detach()))
                    return output

            module.__class__ = RecordingEmbedding
    return lookups


def get_expected_masks(trainer):
    """Return the clean source, and the masks of the sentences' words in both inputs."""
    batch = trainer.data_collator(trainer.train_dataset)
    source_mask = batch["input_ids"] >= FIRST_WORD_ID
    for index, row in enumerate(source_mask):
        row[: 1 + len(trainer.processing_class.tokenize(PREFIXES[index % 2]))] = False
    return batch["input_ids"], source_mask, (batch["labels"] >= FIRST_WORD_ID).roll(1, 1)


def test_families_include_translation_models_and_exclude_speech_models():
    expected = "t5 mt5 umt5 longt5 bart mbart m2m_100 nllb-moe marian fsmt pegasus seamless_m4t"
    assert {*expected.split(), "t5gemma", "t5gemma2", "encoder-decoder"} <= set(FAMILIES)
    assert "voxtral" not in FAMILIES


@pytest.mark.parametrize("family", FAMILIES)
def test_noise_changes_exactly_the_unprotected_tokens(family, tmp_path):
    model = build_model(family)
    lookups = record_lookups(model)
    for name, (clean_pass_count, options) in NOISES.items():
        lookups.clear()
        options = options | ({"embed_noise_target": True} if "plan" in options else {})
        trainer = build_trainer(model, tmp_path, {"learning_rate": 0.01}, **options)
        before = flatten_weights(model)
        trainer.train()
        assert flatten_weights(model).isfinite().all()
        assert not flatten_weights(model).equal(before)

        clean_source, *masks = get_expected_masks(trainer)
        assert len(lookups) == 2 * max(trainer.plan.pass_count, clean_pass_count + 1)
        for index, (ids, output, table_rows) in enumerate(lookups):
            changed = ids == UNK if name == "utr" else (output != table_rows).any(-1)
            expected = masks[index % 2] & (index // 2 >= clean_pass_count)
            assert changed.equal(expected), (name, index)
        assert lookups[-2][0][~masks[0]].equal(clean_source[~masks[0]])


@pytest.mark.parametrize("family", FAMILIES)
def test_decoder_input_gives_the_loss_of_the_model(family, tmp_path):
    model = build_model(family).eval()
    options = {"perturb_method": "wd", "perturb_target_rate": 1e-9, "perturb_rate": 0}
    trainer = build_trainer(model, tmp_path, {"learning_rate": 0}, **options)
    batch = trainer.data_collator(trainer.train_dataset)
    if family == "fsmt":  # Without this, FSMT would shift the source.
        labels = batch["labels"].clone()
        batch["decoder_input_ids"] = model.prepare_decoder_input_ids_from_labels(labels)
    torch.manual_seed(0)
    expected = model(**batch).loss.item()
    assert trainer.train().training_loss == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("family", ["t5", "m2m_100", "led"])
def test_decoder_input_is_clean_by_default(family, tmp_path):
    model = build_model(family)
    lookups = record_lookups(model)
    plan = PassPlan(SaltAndPepperNoise(1), clean_pass=False)
    build_trainer(model, tmp_path, perturb_method="wd", plan=plan).train()
    assert [output.equal(table_rows) for _, output, table_rows in lookups] == [False, True]


def test_noise_applies_before_the_embedding_scale(tmp_path):
    model = build_model("m2m_100")
    lookups = record_lookups(model)
    plan = PassPlan(SaltAndPepperNoise(1, salt="one"), clean_pass=False)
    trainer = build_trainer(model, tmp_path, plan=plan)
    trainer.train()
    values = lookups[0][1][get_expected_masks(trainer)[1]].unique()
    assert values.tolist() == pytest.approx([0, model.config.d_model**0.5])


@pytest.mark.parametrize("noise", NOISES)
@pytest.mark.parametrize(
    ("family", "modules"), [("t5", ["q", "v"]), ("m2m_100", ["q_proj", "embed_tokens"])]
)
def test_lora_gets_noise_under_gradient_checkpointing(family, modules, noise, tmp_path):
    peft = pytest.importorskip("peft")
    options = NOISES[noise][1]
    options = options | ({"embed_noise_target": True} if "plan" in options else {})

    def train_adapter(checkpointing, **options):
        config = peft.LoraConfig(task_type="SEQ_2_SEQ_LM", r=2, target_modules=modules)
        model = peft.get_peft_model(build_model(family), config)
        frozen = {w: w.clone() for w in model.parameters() if not w.requires_grad}
        arguments = {"gradient_checkpointing": checkpointing}
        build_trainer(model, tmp_path, arguments, **options).train()
        assert all(weights.equal(before) for weights, before in frozen.items())
        return flatten_weights(model)

    weights = train_adapter(True, **options)
    torch.testing.assert_close(weights, train_adapter(False, **options))
    assert not weights.equal(train_adapter(False, perturb_method="none"))


def test_predict_with_generate_matches_seq2seq_trainer(tmp_path):
    model = build_model("t5")
    arguments = {"predict_with_generate": True, "generation_max_length": 6}
    noisy = build_trainer(model, tmp_path, arguments, **NOISES["wd"][1])
    noisy.train()
    baseline = build_trainer(model, tmp_path, arguments, transformers.Seq2SeqTrainer)
    actual, expected = (trainer.predict(noisy.train_dataset) for trainer in (noisy, baseline))
    assert actual.predictions.dtype.kind == "i"
    assert actual.predictions.tolist() == expected.predictions.tolist()
    assert actual.metrics["test_loss"] == expected.metrics["test_loss"]


def test_embedding_noise_works_without_a_tokenizer(tmp_path):
    rows = [{"input_ids": [6, 7, 8, 1], "labels": [7, 8, 1]}] * 2
    model = build_model("bart")
    lookups = record_lookups(model)
    data = {"train_dataset": rows, "processing_class": None, "data_collator": None}
    build_trainer(model, tmp_path, plan=PassPlan(SaltAndPepperNoise(1)), **data).train()
    assert (lookups[2][1] != lookups[2][2]).any(-1).all()

"""Small random encoder-decoders of every family, with a tokenizer, data and a trainer."""

import inspect
import random

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors
from transformers.models.auto.modeling_auto import MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING_NAMES

from fairseq_cwr.huggingface import NoisySeq2SeqTrainer

PAD, EOS, UNK, BOS = range(4)
TAGS = ["deu_Latn", "__fr__"]
PREFIXES = ["translate English to German:", "in French:"]
# Prefix words also occur in sentences, so protection by piece would not pass the tests.
WORDS = ["to", "in", "German", "a", "an", "and", "ant", "man", "many", "ran", "rant", "tan", "ton"]
PIECES = [
    *("<pad>", "</s>", "<unk>", "<s>", *TAGS),
    *("▁" + word for word in [*WORDS, "translate", "English", "French"]),
    *("▁", *":<>2adefmnrty"),
]

#: The models of the mapping whose encoder reads text. The others are speech models.
FAMILIES = [
    name
    for name, class_name in MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING_NAMES.items()
    if name == "encoder-decoder"
    or "decoder_input_ids"
    in inspect.signature(getattr(transformers, class_name).forward).parameters
]

_SIZES = {
    **dict.fromkeys(["vocab_size", "src_vocab_size", "tgt_vocab_size"], len(PIECES)),
    "decoder_vocab_size": len(PIECES),
    **dict.fromkeys(["d_model", "hidden_size", "d_ff", "intermediate_size"], 8),
    **dict.fromkeys(["encoder_ffn_dim", "decoder_ffn_dim", "head_dim", "d_kv"], 8),
    **dict.fromkeys(["num_layers", "num_hidden_layers", "encoder_layers", "decoder_layers"], 1),
    **dict.fromkeys(["num_encoder_layers", "num_decoder_layers", "num_key_value_heads"], 1),
    **dict.fromkeys(["num_heads", "num_attention_heads", "encoder_attention_heads"], 1),
    **dict.fromkeys(["decoder_attention_heads", "encoder_sparse_step", "decoder_sparse_step"], 1),
    **dict.fromkeys(["num_encoder_attention_heads", "num_decoder_attention_heads"], 1),
    **dict.fromkeys(["num_sparse_encoder_layers", "num_sparse_decoder_layers"], 1),
    **{"max_position_embeddings": 64, "num_experts": 2, "attention_window": 32, "block_size": 4},
    **{"local_radius": 4, "num_global_tokens": 2, "scale_embedding": True},
    **{"pad_token_id": PAD, "eos_token_id": EOS, "bos_token_id": BOS, "forced_eos_token_id": None},
}


def build_tokenizer():
    backend = Tokenizer(models.Unigram([(piece, -1.0) for piece in PIECES], UNK))
    backend.pre_tokenizer = pre_tokenizers.Metaspace()
    backend.decoder = decoders.Metaspace()
    backend.post_processor = processors.TemplateProcessing("$A </s>", None, [("</s>", EOS)])
    roles = {"pad_token": "<pad>", "eos_token": "</s>", "unk_token": "<unk>", "bos_token": "<s>"}
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend, model_input_names=["input_ids", "attention_mask"], **roles
    )


def generate_rows(tokenizer, count=8):
    """Return rows of tag, prefix, words and </s>, whose labels are a tag, words and </s>."""
    generator, rows = random.Random(0), []
    for index in range(count):
        source, target = (
            " ".join([WORDS[index], *generator.choices(WORDS, k=generator.randint(2, 6))])
            for _ in range(2)
        )
        row = tokenizer(f"{PREFIXES[index % 2]} {source}", text_target=target)
        tag_id = PIECES.index(TAGS[index % 2])
        rows.append({key: [tag_id, *row[key]] for key in ("input_ids", "labels")})
    return rows


def _get_options(family, **options):
    """Return the small sizes and zero dropout rates, for the fields that `family` has."""
    defaults = transformers.AutoConfig.for_model(family).to_dict()
    sizes = {name: value for name, value in _SIZES.items() if name in defaults}
    rates = {
        name: 0.0
        for name, value in defaults.items()
        if isinstance(value, float) and any(x in name for x in ("dropout", "layerdrop", "jitter"))
    }
    return sizes | rates | options


def build_model(family, **options):
    torch.manual_seed(0)
    if family == "encoder-decoder":
        decoder = _get_options("bert", is_decoder=True, add_cross_attention=True)
        halves = {"encoder": _get_options("bert"), "decoder": decoder | options.pop("decoder", {})}
        options |= {name: half | {"model_type": "bert"} for name, half in halves.items()}
        options |= {"pad_token_id": PAD, "decoder_start_token_id": BOS}
    elif family in ("t5gemma", "t5gemma2"):
        half = _get_options("gemma2", layer_types=["full_attention"])
        encoder = half
        if family == "t5gemma2":
            vision = _get_options("siglip_vision_model", image_size=4, patch_size=2)
            encoder = {"text_config": half, "vision_config": vision, "mm_tokens_per_image": 1}
        options |= {"encoder": encoder, "decoder": dict(half)}
        options |= {"vocab_size": len(PIECES)} if family == "t5gemma" else {}
    else:
        start_id = PAD if "t5" in family or family == "marian" else EOS
        options = _get_options(family, decoder_start_token_id=start_id, **options)
    config = transformers.AutoConfig.for_model(family, **options)
    return transformers.AutoModelForSeq2SeqLM.from_config(config)


def build_trainer(model, directory, arguments=(), trainer_class=NoisySeq2SeqTrainer, **options):
    """Return a trainer whose default is one unclipped SGD update at learning rate 1."""
    defaults = {"num_train_epochs": 1, "learning_rate": 1, "optim": "sgd", "max_grad_norm": 0}
    defaults |= {"report_to": "none", "use_cpu": True, "save_strategy": "no", "disable_tqdm": True}
    defaults |= {"train_sampling_strategy": "sequential", "lr_scheduler_type": "constant"}
    defaults |= {"dataloader_pin_memory": False}
    args = transformers.Seq2SeqTrainingArguments(str(directory), **defaults | dict(arguments))
    tokenizer = build_tokenizer()
    data = {
        "data_collator": transformers.DataCollatorForSeq2Seq(tokenizer),
        "train_dataset": generate_rows(tokenizer),
        "processing_class": tokenizer,
    }
    return trainer_class(model, args, **data | options)


def flatten_weights(model):
    return torch.cat([weights.detach().flatten() for weights in model.parameters()])

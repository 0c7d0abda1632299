"""A synthetic classification data set, and the commands that train and predict on it.

One cue word in each text determines its label, so any classifier converges in seconds.
"""

import csv
import random

from fairseq_cwr.cli import main
from tests.support.commands import run_command

CUE_WORDS = {"very good": ["sunny", "lovely"], "bad": ["rainy", "awful"], "NA": ["plain", "usual"]}
FILLER_WORDS = ["the", "day", "today", "was", "washing", "and", "sand", "other", "rather", "there"]

BILSTM_FLAGS = "--arch bilstm --encoder-embed-dim 16 --encoder-hidden-size 16"
TEXTCNN_FLAGS = "--arch textcnn --encoder-embed-dim 16 --filters 8 --kernel-sizes 1,10,30"
COMMON_FLAGS = """--task classification_perturb --criterion classification --cpu --optimizer adam
    --lr 0.02 --batch-size 16 --max-epoch 2 --num-workers 0 --log-format json"""


def generate_examples(count, seed=0):
    """Yield `count` (text, label) pairs with imbalanced classes."""
    rng = random.Random(seed)
    for label in rng.choices(list(CUE_WORDS), [3, 2, 1], k=count):
        words = [*rng.choices(FILLER_WORDS, k=rng.randrange(6)), rng.choice(CUE_WORDS[label])]
        rng.shuffle(words)
        yield " ".join(words), label


def write_csv(path, rows):
    with path.open("w", encoding="utf-8", newline="") as stream:
        csv.writer(stream).writerows([("text", "label"), *rows])
    return path


def build_train_command(data, save_dir, *flags, model=BILSTM_FLAGS):
    common_args = ["--user-dir fairseq_cwr", COMMON_FLAGS, model, "--save-dir", save_dir]
    return ["fairseq-train", data, *common_args, *flags]


def run_training(data, save_dir, *flags, **options):
    return run_command(*build_train_command(data, save_dir, *flags, **options))


def prepare_for_encoder(csv_path, encoder_directory, output_directory):
    args = f"--train={csv_path}", f"--pretrained={encoder_directory}", f"--out={output_directory}"
    main(["prepare-labelled", *args])


def predict_labels(*args, **options):
    return run_command("fairseq-cwr predict", *args, **options).stdout.split("\n")[:-1]


def save_encoder(directory, family):
    """Save a small random "bert" or "roberta" model with a tokenizer of the matching type."""
    import torch
    from tokenizers import Tokenizer, models, pre_tokenizers, processors, trainers
    from transformers import AutoConfig, AutoModel, PreTrainedTokenizerFast

    words = [*FILLER_WORDS, *(cue for cues in CUE_WORDS.values() for cue in cues)]
    if family == "bert":
        special_tokens = pad, unk, cls, sep = "[PAD]", "[UNK]", "[CLS]", "[SEP]"
        pieces = [*special_tokens, *words, "##ing", "##ay", "##her", "##y", "sun", "rain", "wash"]
        backend = Tokenizer(models.WordPiece({p: i for i, p in enumerate(pieces)}, unk_token=unk))
        backend.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    else:
        special_tokens = cls, pad, sep, unk = "<s>", "<pad>", "</s>", "<unk>"
        backend = Tokenizer(models.BPE())
        backend.pre_tokenizer = pre_tokenizers.ByteLevel()
        backend.train_from_iterator(words, trainers.BpeTrainer(special_tokens=list(special_tokens)))
    backend.post_processor = processors.BertProcessing(
        (sep, special_tokens.index(sep)), (cls, special_tokens.index(cls))
    )
    token_roles = {"pad_token": pad, "unk_token": unk, "cls_token": cls, "sep_token": sep}
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_object=backend, model_max_length=30, **token_roles
    )
    config = AutoConfig.for_model(
        family,
        vocab_size=len(tokenizer),
        pad_token_id=tokenizer.pad_token_id,
        hidden_size=16,
        intermediate_size=16,
        num_hidden_layers=1,
        num_attention_heads=2,
        max_position_embeddings=32,
        initializer_range=0.2,
    )
    torch.manual_seed(0)
    AutoModel.from_config(config).save_pretrained(directory)
    tokenizer.save_pretrained(directory)
    return directory

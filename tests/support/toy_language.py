"""A language pair that a tiny model learns in seconds, and whose source side needs Jieba."""

import random

from fairseq_cwr.corpus.prepare import PrepareOptions, prepare_parallel

LEXICON = {
    "北京": "east",
    "学生": "one",
    "喜欢": "two",
    "苹果": "ten",
    "电脑": "six",
    "朋友": "net",
}
TOY_TRAINING_FLAGS = """--encoder-embed-dim 32 --encoder-ffn-embed-dim 64 --dropout 0
    --perturb-rate 0.02 --encoder-normalize-before --decoder-normalize-before --max-tokens 400
    --lr 0.01 --lr-scheduler inverse_sqrt --warmup-updates 30"""
TOY_OPTIONS = PrepareOptions("zh", "en", vocab_size=290, allowed=["overlap"])


def make_toy_pairs(count, seed):
    rng = random.Random(seed)
    sentences = [rng.sample(sorted(LEXICON), rng.randint(1, 3)) for _ in range(count)]
    return [("".join(words) + "。", " ".join(map(LEXICON.get, words)) + ".") for words in sentences]


def prepare_toy_data(directory, train_count):
    splits = {
        "train": make_toy_pairs(train_count, seed=1),
        "valid": make_toy_pairs(13, seed=2),
        "test": make_toy_pairs(21, seed=3),
    }
    prepare_parallel(splits, TOY_OPTIONS, directory)

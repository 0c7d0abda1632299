"""--eval-bleu, --remove-bpe and the BLEU of fairseq-generate, against sacrebleu on raw text."""

import random
import re
import shutil

import pytest
import sacrebleu

from fairseq_cwr.corpus.prepare import PrepareOptions, prepare_parallel
from fairseq_cwr.textfile import read_lines
from tests.support.commands import run_command, run_expecting_error
from tests.support.toy_language import TOY_TRAINING_FLAGS
from tests.support.training import build_train_command, run_training

pytestmark = pytest.mark.e2e

SOURCE_WORDS = ["ka", "mi", "to", "su", "re"]
#: By language: the target words, their separator, the end of a sentence, and BLEU's tokeniser.
TARGETS = {
    "de": (["Katze", "gelb-rot", "trägt", "Bauer's", "Korb"], " ", " ist da.", "13a"),
    "ja": (["ねこが", "電灯を", "運びます", "赤い", "かごと"], "", "です。", "char"),
    "th": (["แมว", "สีแดง", "ตะกร้า", "ชาวนา", "ขาย"], "", "ครับ", "char"),
    "zh": (["北京", "学生", "喜欢", "苹果", "电脑"], "", "。", "zh"),
}
VOCABULARY_SIZES = {"de": 286, "ja": 298, "th": 298, "zh": 286}
EXAMPLE_FLAGS = "--eval-bleu-detok moses --eval-bleu-remove-bpe"
GREEDY_ARGS = ["--eval-bleu-args", """'{"beam": 1}'"""]
EVALUATE_ONCE_FLAGS = "--max-epoch 8 --validate-interval 8 --save-interval 8 --eval-bleu"
ONE_UPDATE_FLAGS = "--max-update 1 --no-save --eval-bleu --eval-bleu-print-samples --eval-bleu-args"
SHORT_OUTPUT_ARG = """'{"beam": 1, "max_len_b": 2}'"""


def make_pairs(language, count, seed):
    words, separator, end, _ = TARGETS[language]
    rng = random.Random(seed)
    sentences = [rng.sample(range(5), rng.randint(2, 4)) for _ in range(count)]
    return [
        (" ".join(SOURCE_WORDS[i] for i in ids), separator.join(words[i] for i in ids) + end)
        for ids in sentences
    ]


def prepare_data(directory, language, valid=None, **options):
    splits = {"train": make_pairs(language, 400, 1), "valid": valid or make_pairs(language, 13, 2)}
    options = {"vocab_size": VOCABULARY_SIZES[language], "allowed": ["overlap"]} | options
    prepare_parallel(splits, PrepareOptions("xx", language, **options), directory / "bin")
    return directory / "bin"


def get_example_reference(data, *flags, **options):
    output = run_training(
        data, data.parent / "model", ONE_UPDATE_FLAGS, SHORT_OUTPUT_ARG, *flags, **options
    ).stdout
    return re.search("example reference: (.*)", output)[1]


@pytest.fixture(scope="module", params=["de", "ja", "zh"])
def bleu_run(request, tmp_path_factory):
    """The data, the model, the BLEU logged with the flags of fairseq's example, and the oracle."""
    language, directory = request.param, tmp_path_factory.mktemp("bleu")
    valid = make_pairs(language, 13, 2)
    valid[0] = valid[0][0], f"Ω{valid[0][1]}"  # Needs byte pieces.
    data, model = prepare_data(directory, language, valid), directory / "model"
    (record,) = run_training(
        data, model, TOY_TRAINING_FLAGS, EVALUATE_ONCE_FLAGS, EXAMPLE_FLAGS, *GREEDY_ARGS
    ).parse_log_records("valid")
    source = (data / "valid.xx").read_bytes()
    lines = run_command("fairseq-cwr translate --beam 1", model, stdin=source).stdout.splitlines()
    references = [read_lines(data / f"valid.{language}")]
    expected = sacrebleu.corpus_bleu(lines, references, tokenize=TARGETS[language][3]).score
    return data, model, float(record["bleu"]), lines, references[0], expected


def test_eval_bleu_equals_sacrebleu_on_raw_text(bleu_run):
    _, _, logged_bleu, _, _, expected = bleu_run
    assert logged_bleu == pytest.approx(expected, abs=0.01)
    assert 1 < expected < 100


@pytest.mark.parametrize("flags", ["", "--remove-bpe", "--remove-bpe --task translation_perturb"])
def test_generate_prints_and_scores_raw_text(bleu_run, flags):
    data, model, _, lines, references, expected = bleu_run
    flags += " --user-dir fairseq_cwr --gen-subset valid --beam 1 --path"
    output = run_command("fairseq-generate", data, flags, model / "checkpoint_best.pt").stdout

    def get_texts(line_type):
        rows = re.findall(rf"^{line_type}-(\d+)\t(?:\S+\t)?(.*)$", output, re.MULTILINE)
        return [text for _, text in sorted(rows, key=lambda row: int(row[0]))]

    assert (get_texts("D"), get_texts("T")) == (lines, references)
    assert any("▁" in text for text in get_texts("H")) == ("--remove-bpe" not in flags)
    assert f"BLEU4 = {expected:.2f}," in output


@pytest.mark.parametrize(
    ("task", "flags", "options"),
    [
        ("translation", "", {}),
        ("translation", f"{EXAMPLE_FLAGS} --num-workers 1", {}),
        ("translation_perturb", "--eval-bleu-remove-bpe", {"lowercase": True}),
        ("translation_perturb", "", {"subwords": "subword-nmt", "pretokenizer": "moses"}),
    ],
)
def test_eval_bleu_uses_the_raw_reference(tmp_path, task, flags, options):
    data = prepare_data(tmp_path, "de", [("ka mi", "Ω trägt Bauer's Korb.")], **options)
    assert get_example_reference(data, flags, task=task) == "Ω trägt Bauer's Korb."


def test_eval_bleu_joins_the_pieces_of_data_without_a_record(tmp_path):
    data = prepare_data(tmp_path, "de", [("ka mi", "Ω trägt Bauer's Korb.")])
    unrecorded = shutil.copytree(data, tmp_path / "other", ignore=lambda *_: ["preprocessing.json"])
    assert get_example_reference(unrecorded, "--eval-bleu-remove-bpe") == "Ω trägt Bauer's Korb."


def test_eval_bleu_rejects_moses_escapes_unless_detokenised(tmp_path):
    data = prepare_data(tmp_path, "de", [("ka mi", "Bauer &apos;s Korb .")])
    message = run_expecting_error(*build_train_command(data, tmp_path / "model", "--eval-bleu"))
    assert "Moses escapes" in message
    assert "--eval-bleu-detok moses" in message
    assert get_example_reference(data, EXAMPLE_FLAGS) == "Bauer's Korb."
    assert get_example_reference(data, "--eval-tokenized-bleu") == "Bauer &apos;s Korb ."


def test_eval_tokenized_bleu_rejects_unsegmented_text(tmp_path):
    data = prepare_data(tmp_path, "th")
    command = build_train_command(data, tmp_path / "model", "--eval-bleu --eval-tokenized-bleu")
    assert "no spaces between its words" in run_expecting_error(*command)

"""Task prefixes and language tags, also with the tokenizer classes of translation models."""

import io
import json

import pytest
import sentencepiece
import torch
import transformers

from fairseq_cwr.huggingface import Numbered, PerturbingCollator
from fairseq_cwr.huggingface.protection import ProtectedTokens
from fairseq_cwr.tokens.hf_tokenizer import build_tokenizer_vocabulary
from tests.support.encoder_decoders import PIECES, WORDS, build_tokenizer, generate_rows


@pytest.mark.parametrize(
    ("lines", "prefixes"),
    [
        (["in German|a man", "in German|many ran", "in German|a ton"], None),
        (["in German:|a man", "in French:|a man", "in German:|tan", "in French:|tan"], None),
        (["<2de>|a man", "<2fr>|a man", "<2de>|tan", "<2fr>|tan"], None),
        (
            ["translate to French:|a man: tan", "|a man: ran", "|many: ran"],
            ["translate to French:"],
        ),
        (["translate to French:|ant: tan", "|a man: ran", "|many: ran"], None),
        (["|a man: ran", "|a man: ran"], None),
        (["in German|a man", "to French|a man", "|tan"], ["in German ", "to French"]),
        (["|in German: a man", "|in German: tan"], ()),
    ],
)
@pytest.mark.parametrize("side", ["left", "right"])
def test_prefix_is_the_text_before_the_bar(lines, prefixes, side):
    tokenizer = build_tokenizer()
    texts = [line.replace("|", " ").strip() for line in lines]
    protection = ProtectedTokens(tokenizer, tokenizer(texts)["input_ids"], prefixes)
    ids = tokenizer(texts, padding=True, padding_side=side, return_tensors="pt")["input_ids"]
    unprotected = [
        row[~mask] for row, mask in zip(ids, protection.find_protected(ids), strict=True)
    ]
    assert list(map(tokenizer.decode, unprotected)) == [line.partition("|")[2] for line in lines]


def test_prefix_is_found_in_bytes():
    tokenizer = transformers.ByT5Tokenizer()
    rows = tokenizer(["translate English to German: ä", "Translate it: ö", "b: c"])["input_ids"]
    protection = ProtectedTokens(tokenizer, rows)
    assert list(map(protection.find_prefix_end, rows)) == [28, 13, 0]


def test_collator_neither_perturbs_nor_samples_prefix():
    tokenizer = build_tokenizer()
    rows = generate_rows(tokenizer)
    collate = transformers.DataCollatorForSeq2Seq(tokenizer)
    collator = PerturbingCollator(tokenizer, rows, "lm", 1, collate=collate)
    collator.set_epoch(1)
    batch, clean = collator([Numbered(rows)[index] for index in range(0, 8, 2)]), collate(rows[::2])
    assert batch.keys() == clean.keys()
    assert batch["input_ids"][:, :6].equal(clean["input_ids"][:, :6])
    assert not batch["input_ids"].equal(clean["input_ids"])
    probabilities = collator.perturber.distribution(PIECES.index("▁a"))
    assert {PIECES[index] for index in probabilities.nonzero()[0]} <= {f"▁{w}" for w in WORDS}


@pytest.fixture
def write_json(tmp_path):
    def write_vocabulary(name, pieces):
        path = tmp_path / name
        path.write_text(json.dumps({piece: index for index, piece in enumerate(pieces)}))
        return str(path)

    return write_vocabulary


@pytest.fixture
def spm_path(tmp_path):
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(WORDS), model_writer=model, model_type="word", vocab_size=16
    )
    (tmp_path / "spm.model").write_bytes(model.getvalue())
    return str(tmp_path / "spm.model")


@pytest.mark.parametrize("family", ["m2m_100", "marian", "mbart50", "nllb"])
def test_language_tags_of_real_tokenizers_are_protected(family, write_json, spm_path):
    pieces, text = ["<s>", "<pad>", "</s>", "<unk>", "▁a", "▁man", "▁", "a"], "a a"
    if family == "m2m_100":
        tag = "__de__"
        tokenizer = transformers.M2M100Tokenizer(write_json("v", pieces), spm_path, src_lang="de")
    elif family == "marian":
        tag, text = ">>zh-tw<<", ">>zh-tw<< a a"
        vocabulary_path = write_json("v", [*pieces, tag])
        tokenizer = transformers.MarianTokenizer(spm_path, spm_path, vocabulary_path)
    elif family == "mbart50":
        tag = "de_DE"
        tokenizer = transformers.MBart50Tokenizer([(p, -1.0) for p in pieces], src_lang=tag)
    else:
        tag, id_by_piece = "deu_Latn", {piece: index for index, piece in enumerate(pieces)}
        tokenizer = transformers.NllbTokenizer(id_by_piece, [("▁", "a")], src_lang=tag)
    ids = torch.tensor([tokenizer(text)["input_ids"]])
    assert tokenizer.convert_ids_to_tokens(ids[0].tolist()) == [tag, "▁a", "▁a", "</s>"]
    expected = [True, False, False, True]
    assert ProtectedTokens(tokenizer, ()).find_protected(ids)[0].tolist() == expected
    for is_target in False, True:
        vocabulary = build_tokenizer_vocabulary(tokenizer, is_target=is_target)
        assert (~vocabulary.is_perturbable[ids[0]]).tolist() == expected


def test_marian_has_a_vocabulary_for_each_side(write_json, spm_path):
    source, target = ["</s>", "<unk>", "▁a", "<pad>"], ["</s>", "<unk>", "▁ein", "▁er", "<pad>"]
    paths = write_json("source", source), write_json("target", target)
    tokenizer = transformers.MarianTokenizer(spm_path, spm_path, *paths, separate_vocabs=True)
    vocabulary = build_tokenizer_vocabulary(tokenizer, is_target=True)
    assert (vocabulary.pieces, vocabulary.pad_id) == (target, 4)
    assert build_tokenizer_vocabulary(tokenizer).pieces == source


def test_fsmt_has_a_vocabulary_for_each_side_with_word_end_markers(write_json, tmp_path):
    special = ["<s>", "<pad>", "</s>", "<unk>"]
    (tmp_path / "merges").write_text("")
    tokenizer = transformers.FSMTTokenizer(
        ["en", "de"],
        write_json("source", [*special, "the</w>", "up"]),
        write_json("target", [*special, "auf", "eine</w>", "madeupword0000</w>"]),
        str(tmp_path / "merges"),
    )
    lengths = [
        build_tokenizer_vocabulary(tokenizer, is_target=is_target).surface_forms.lengths.tolist()
        for is_target in (False, True)
    ]
    assert lengths == [[0, 0, 0, 0, 4, 2], [0, 0, 0, 0, 3, 5, 0]]

import pytest

from fairseq_cwr import InputError, Vocabulary

UNMARKED_PIECES = [f"w{number}" for number in range(300)]


@pytest.mark.parametrize(
    ("pieces", "convention", "lengths"),
    [
        (["▁the", "ing", "▁&apos;s"], "sentencepiece", [4, 3, 3]),
        (["the", "up@@", "&apos;s"], "subword-nmt", [4, 2, 3]),
        (["the", "##ing", "#"], "wordpiece", [4, 3, 2]),
        (["Ġthe", "ing", "ĠcafÃ©", "ä¸", "Ċ"], "byte-level", [4, 3, 5, 0, 1]),
    ],
)
def test_vocabulary_detects_convention_and_counts_marker_as_one_character(
    pieces, convention, lengths
):
    vocabulary = Vocabulary(pieces)
    assert vocabulary.convention == convention
    assert vocabulary.surface_forms.lengths.tolist() == lengths


def test_convention_detection_ignores_rare_markers():
    assert Vocabulary([*UNMARKED_PIECES, "##tag", "▁"]).convention == "sentencepiece"
    assert Vocabulary(
        [*UNMARKED_PIECES, "##tag", "▁", *(f"{w}@@" for w in UNMARKED_PIECES)]
    ).convention == ("subword-nmt")


def test_vocabulary_treats_tags_bytes_and_protected_pieces_as_special():
    special = ["<mask>", "<2de>", "[de_DE]", "__de__", ">>de<<", "<0xE4>", "madeupword0001"]
    special += ["@user", "▁@user", "listed"]
    perturbable = ["▁<", "<3", "[1]", "____", "▁madeup", "▁@"]
    vocabulary = Vocabulary(special + perturbable, [9], protected=["@user"])
    assert vocabulary.is_perturbable.tolist() == [False] * len(special) + [True] * len(perturbable)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"special_ids": [2]}, "Id 2 is outside"),
        ({"pad_id": -1}, "Id -1 is outside"),
        ({"convention": "bpe"}, "Unknown subword convention 'bpe'"),
        ({"protected": ["c"]}, "Cannot protect 'c'"),
        ({"special_ids": [0, 1]}, "All 2 pieces of the vocabulary are special"),
    ],
)
def test_vocabulary_rejects_invalid_arguments(options, message):
    with pytest.raises(InputError, match=message):
        Vocabulary(["a", "b"], **options)

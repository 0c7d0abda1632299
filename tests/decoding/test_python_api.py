"""`fairseq_cwr.Translator`."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from fairseq_cwr import InputError, Translator
from tests.decoding.translation_runs import CHINESE, translate_lines

pytestmark = pytest.mark.e2e

DOC_PATH = Path(__file__).parents[2] / "docs" / "translating.md"


@pytest.fixture(scope="module")
def translator(trained_model):
    return Translator(str(trained_model), data=str(trained_model.parent / "bin"), cpu=True)


def test_import_loads_neither_torch_nor_fairseq():
    program = "import sys; from fairseq_cwr import *; Translator; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert not {"torch", "fairseq", "ctranslate2"} & set(modules)


def test_translator_matches_command_for_any_iterable(translator, trained_model):
    expected = translate_lines(trained_model, CHINESE)
    assert translator(CHINESE) == translator(f"{line}\n" for line in CHINESE) == expected
    assert translator([]) == []


def test_translator_treats_string_as_one_line(translator):
    assert translator("北京学生。") == "east one."
    best, second = translator.translate_nbest("北京学生。", 2)
    assert best.text == "east one."
    assert second.score < best.score < 0


def test_batch_size_limits_each_batch(trained_model):
    line_counts = []
    Translator(trained_model, batch_size=8)(CHINESE, line_counts.append)
    assert line_counts == [8, 8, 5]


def test_documented_example_runs(trained_model, tmp_path, monkeypatch):
    blocks = re.findall(r"```python\n(.*?)```", DOC_PATH.read_text(encoding="utf-8"), re.DOTALL)
    (example,) = (block for block in blocks if "import Translator" in block)
    (tmp_path / "model").symlink_to(trained_model)
    monkeypatch.chdir(tmp_path)
    exec(example, {})


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({"beam": 2.5}, "`beam` must be an integer of at least 1, got 2.5"),
        ({"batch_size": 0}, "`batch_size` must be"),
        ({"length_penalty": float("inf")}, "`length_penalty` must be finite"),
        ({"reverse": True}, "`reverse` needs a bidirectional model"),
        ({"lowercase": True}, "remove the preprocessing arguments"),
        ({"sentencepiece_model": "a", "bpe_codes": "b"}, "`sentencepiece_model` and `bpe_codes`"),
    ],
)
def test_translator_errors_name_arguments(trained_model, arguments, expected):
    with pytest.raises(InputError, match=expected):
        Translator(trained_model, **arguments)


def test_translator_takes_preprocessing_arguments(translator, trained_model, tmp_path):
    data = shutil.copytree(trained_model.parent / "bin", tmp_path / "bin")
    (data / "preprocessing.json").unlink()
    with pytest.raises(InputError, match="with `sentencepiece_model`, and pass `pretokenizer`"):
        Translator(trained_model, data=data)
    arguments = {"sentencepiece_model": data / "spm.model", "pretokenizer": "jieba"}
    assert Translator(trained_model, data=data, **arguments)(CHINESE) == translator(CHINESE)


def test_translator_rejects_invalid_call_arguments(translator):
    with pytest.raises(InputError, match=r"`nbest` must be at most `beam` \(5\)"):
        translator.translate_nbest(CHINESE, 6)
    for lines, expected in [
        (["北京。", None], "NoneType at index 1"),
        (b"text", "bytes at index 0"),
        (["\udcff"], "lone surrogate"),
    ]:
        with pytest.raises(InputError, match=expected):
            translator(lines)

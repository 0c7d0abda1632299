import subprocess
import sys
from dataclasses import fields

import pytest

from fairseq_cwr import InputError
from fairseq_cwr.embedding.noise import build_embedding_noise
from fairseq_cwr.methods import (
    EMBEDDING_METHODS,
    METHOD_OPTION_KEYS,
    METHODS,
    TOKEN_METHODS,
    find_methods_using,
    format_method_names,
    get_method,
)
from fairseq_cwr.tokens.replacement import ReplacementMethod


@pytest.mark.parametrize("method", METHODS.values(), ids=METHODS)
def test_method_class_matches_its_kind(method):
    if method.replaces_tokens:
        assert issubclass(method.load_class(), ReplacementMethod)
    elif method.resegments:
        assert hasattr(method.load_class(), "iter_blocks")
    elif method.name in EMBEDDING_METHODS and method.adds_noise:
        assert hasattr(method.load_class(), "perturb")
    else:
        assert not method.class_path


def test_option_keys_are_config_fields():
    from fairseq_cwr.tasks.config import NoiseConfig

    assert set(METHOD_OPTION_KEYS) <= {field.name for field in fields(NoiseConfig)}


@pytest.mark.parametrize(
    ("key", "expected"),
    [
        ("perturb_rate", "wd, utr, lm, wr, wr-l, cwr or cwr-l"),
        ("perturb_alpha", "sr"),
        ("perturb_candidates", "cwr or cwr-l"),
        ("perturb_subwords", "wr-l, cwr or cwr-l"),
        ("embed_noise_rate", "rpn or sapn"),
    ],
)
def test_find_methods_using_lists_affected_methods(key, expected):
    assert format_method_names(find_methods_using(key)) == expected


def test_build_embedding_noise_passes_the_method_options():
    values = {"embed_noise_rate": 0.1, "embed_noise_scope": "sentence", "embed_noise_salt": "one"}
    assert [
        repr(build_embedding_noise(METHODS[name], values)) for name in ("none", "rpn", "sapn")
    ] == [
        "None",
        "RandomPositionNoise(rate=0.1, scope='sentence')",
        "SaltAndPepperNoise(rate=0.1, salt='one')",
    ]


def test_get_method_error_names_parameter_and_choices():
    with pytest.raises(InputError, match="Unknown perturb_method 'rpn': choose from none, sr, "):
        get_method("rpn", TOKEN_METHODS, "perturb_method")


def test_registry_imports_neither_torch_nor_fairseq():
    script = "import sys, fairseq_cwr.methods; assert not {'torch', 'fairseq'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)

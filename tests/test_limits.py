"""Nesting and size limits of configs and metadata files."""

import pytest
import yaml

from fairseq_cwr.cli import main
from fairseq_cwr.experiment.yamlfile import read_yaml

ALIAS_BOMB = "a0: &a0 {x: y}\n" + "".join(
    f"a{n}: &a{n} {{<<: [{', '.join([f'*a{n - 1}'] * 9)}]}}\n" for n in range(1, 12)
)
ALIAS_CHAIN = "a0: &a0 []\n" + "".join(f"a{n}: &a{n} [*a{n - 1}]\n" for n in range(1, 120))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("corpora: " + "[" * 5000 + "]" * 5000, "line 1, is nested more than 100 levels"),
        (ALIAS_CHAIN, "line 100, is nested more than 100 levels"),
        (ALIAS_BOMB, "exceeds the limit of 20,000 keys and values"),
        ("corpora: &a [*a]", "line 1, uses *a inside itself"),
    ],
    ids=["nesting", "alias chain", "alias bomb", "recursive alias"],
)
def test_oversized_yaml_is_rejected(tmp_path, capsys, content, message):
    (tmp_path / "study.yaml").write_text(content)
    assert main(["experiment", str(tmp_path / "study.yaml"), "--dry-run"]) == 1
    assert message in capsys.readouterr().err


def test_yaml_at_the_nesting_limit_is_read(tmp_path):
    content = "a: &a " + "[" * 98 + "]" * 98 + "\nb: [*a]"
    (tmp_path / "a.yaml").write_text(content, encoding="utf-16")
    assert read_yaml(tmp_path / "a.yaml") == yaml.safe_load(content)


def test_deeply_nested_json_is_rejected(tmp_path, capsys):
    (tmp_path / "labelled.json").write_text("[" * 100_000)
    assert main(["preview", str(tmp_path)]) == 1
    assert "labelled.json is nested more than 100 levels" in capsys.readouterr().err

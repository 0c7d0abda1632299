import pytest

from fairseq_cwr import InputError
from fairseq_cwr.versioned_json import read_versioned_json, write_versioned_json


def test_versioned_json_round_trips_an_older_format(tmp_path):
    write_versioned_json(tmp_path / "a.json", 1, {"size": 3})
    assert read_versioned_json(tmp_path / "a.json", 2, lambda *args: args) == (1, {"size": 3})


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"format": 3}', r"newer fairseq_cwr \(format 3, and this release reads up to 2\)"),
        ("{}", r"is damaged \(no field 'format'\): delete it"),
        ('{"format": 2}', r"is damaged \(no field 'size'\)"),
        ('{"format": "2"}', "is damaged"),
        ('{"format": 2', "is damaged"),
        ("[]", "is damaged"),
    ],
)
def test_versioned_json_rejects_newer_and_malformed_files(tmp_path, content, message):
    (tmp_path / "a.json").write_text(content)
    with pytest.raises(InputError, match=message):
        read_versioned_json(tmp_path / "a.json", 2, lambda _, data: data["size"], fix="delete it")

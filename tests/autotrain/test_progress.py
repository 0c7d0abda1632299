"""The progress display of `train`."""

import time

import pytest

from fairseq_cwr.autotrain.listener import Progress
from fairseq_cwr.cli.progress import TerminalListener


@pytest.mark.parametrize("resumed_count", [0, 500])
def test_time_left_excludes_compilation(monkeypatch, capsys, resumed_count):
    listener, total = TerminalListener(), resumed_count + 121
    # The first update takes 50 seconds, and each later one a second.
    for count, seconds in (0, 0), (1, 50), (31, 80):
        monkeypatch.setattr(time, "monotonic", lambda seconds=seconds: seconds)
        listener.show_progress(Progress("model", resumed_count + count, total, {"loss": 3}))
    expected = f"model: {resumed_count + 31}/{total}, loss 3.00, 01:30 left\n"
    assert capsys.readouterr().err == expected

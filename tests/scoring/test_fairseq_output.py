import os
import subprocess
import sys
from importlib.util import find_spec

import pytest

from fairseq_cwr.errors import InputError
from fairseq_cwr.scoring import read_hypotheses
from fairseq_cwr.scoring.fairseq_output import extract_hypotheses
from fairseq_cwr.textfile import write_lines
from tests.support.synthetic_outputs import make_reference

LOG_LINE = "2024-05-01 10:00:00 | INFO | fairseq_cli.generate | loading model(s) from best.pt"


def format_sentence_lines(sentence_id, *texts):
    lines = [f"S-{sentence_id}\tsource", f"T-{sentence_id}\t<<unk>>"]
    for rank, text in enumerate(texts, start=1):
        lines += [f"H-{sentence_id}\t-{rank}e-05\t▁{text}", f"D-{sentence_id}\t-{rank}e-05\t{text}"]
        lines += [f"P-{sentence_id}\t-0.1 -0.2"]
    return lines


def test_extract_hypotheses_sorts_by_id_and_skips_log_lines():
    blocks = [
        line
        for sentence_id in (10, 2, *range(9, 2, -1), 0, 1)
        for line in format_sentence_lines(sentence_id, sentence_id)
    ]
    lines = [LOG_LINE, "  warnings.warn(", *blocks, "Generate test with beam=5: BLEU4 = 1.00"]
    assert extract_hypotheses(lines, "out") == list(map(str, range(11)))


@pytest.mark.parametrize("order", [list, sorted, lambda lines: sorted(lines, reverse=True)])
def test_extract_hypotheses_selects_best_of_n_best_list(order):
    lines = order(
        format_sentence_lines(1, "b", "worse", "worst") + format_sentence_lines(0, "a", "worse")
    )
    assert extract_hypotheses(lines, "out") == ["a", "b"]


def test_extract_hypotheses_keeps_empty_hypotheses_and_tabs():
    lines = ["H-0\t-1.5\t", "H-1\t-inf", "H-2\t0.0\ta\tb"]
    assert extract_hypotheses(lines, "out") == ["", "", "a\tb"]


def test_extract_hypotheses_returns_similar_plain_text_unchanged():
    lines = ["H-1 visas are rare.", "D-5 was the day."]
    assert extract_hypotheses(lines, "out") == lines


@pytest.mark.parametrize(
    ("lines", "count", "message"),
    [
        (
            format_sentence_lines(0, "a") + format_sentence_lines(2, "c"),
            None,
            "lacks 1 of 3 .* first being 1",
        ),
        (
            format_sentence_lines(0, "a"),
            3,
            "lacks 2 of 3 .* first being 1.*--required-batch-size-multiple 1",
        ),
        (format_sentence_lines(10**11, "a"), None, "first being 0"),
        (
            format_sentence_lines(0, "a") + format_sentence_lines(1, "b"),
            1,
            "ids up to 1 but the reference has 1 lines",
        ),
        (format_sentence_lines(0, "a") * 2, 1, "repeats sentence id 0"),
        (["H-0\t-1\ta", "H-1\t-1\tb"] * 2, 2, "repeats sentence id 0"),
        (["H-0\t-1\ta", "H-1\t-1\tb", "H-1\t-1\tb"], 2, "repeats sentence id 1"),
        ([LOG_LINE], 1, "without H- or D- lines"),
    ],
)
def test_extract_hypotheses_rejects_invalid_output(lines, count, message):
    with pytest.raises(InputError, match=message):
        extract_hypotheses(lines, "out", count)


# One process for all of fairseq's commands, as importing it takes longer than running them.
RUN_COMMANDS_SCRIPT = """
import importlib, sys
for command in sys.argv[1:]:
    sys.argv = command.split()
    importlib.import_module(f"fairseq_cli.{sys.argv[0]}").cli_main()
    print("END OF COMMAND")
"""


@pytest.mark.e2e
@pytest.mark.skipif(not find_spec("fairseq"), reason="fairseq is not installed")
def test_read_hypotheses_parses_generate_and_interactive_equally(tmp_path):
    for side in ("de", "en"):
        write_lines(tmp_path / f"text.{side}", make_reference(13))
    common_flags = "data-bin --cpu --required-batch-size-multiple 1 --num-workers 0"
    size_flags = " ".join(
        f"--{part}-embed-dim 32" for part in ("encoder", "decoder", "decoder-out")
    )
    decoding_flags = f"{common_flags} --path checkpoints/checkpoint_last.pt --beam 2 --max-len-b 8"
    commands = [
        "preprocess -s de -t en --trainpref text --validpref text --testpref text",
        f"train {common_flags} --arch lstm {size_flags} --optimizer adam --lr 0.03 --batch-size 13 "
        "--max-update 25 --save-interval 25 --disable-validation",
        f"interactive {decoding_flags} --input text.de",
        f"generate {decoding_flags} --nbest 2 --batch-size 1",
    ]
    # Unpatched fairseq cannot load a checkpoint with `weights_only`. This test writes the file.
    environment = os.environ | {"TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD": "1"}
    stdout = subprocess.check_output(
        [sys.executable, "-c", RUN_COMMANDS_SCRIPT, *commands],
        cwd=tmp_path,
        env=environment,
        text=True,
    )
    *_, interactive_output, n_best, _ = stdout.split("END OF COMMAND")
    expected = [
        line.split("\t")[2] for line in interactive_output.splitlines() if line.startswith("D-")
    ]
    assert len(set(expected)) > 3
    for output in (interactive_output, n_best):
        (tmp_path / "output").write_text(output)
        assert read_hypotheses(tmp_path / "output", 13) == expected

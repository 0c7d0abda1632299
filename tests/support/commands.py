"""Runs the installed console scripts, each in its own process.

The processes are forked from a fork server that has imported fairseq, which saves seconds per
command. The server must never import the tasks, or `--user-dir` would go untested.
"""

import json
import logging
import multiprocessing
import os
import shlex
import sys
import tempfile
from importlib.metadata import entry_points
from pathlib import Path
from typing import NamedTuple

_TIMEOUT_SECONDS = 240

_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(["fairseq_cli", "fairseq", "torch._dynamo", __name__])


class CommandResult(NamedTuple):
    returncode: int
    stdout: str
    stderr: str

    def parse_log_records(self, tag):
        """Return the records that `--log-format json` printed under `tag`, such as "train"."""
        lines = (line.partition(f"| {tag} | ")[2] for line in self.stdout.split("\n"))
        records = [json.loads(line) for line in lines if line.startswith("{")]
        return [{k.removeprefix(f"{tag}_"): v for k, v in record.items()} for record in records]


def run_command(*args, stdin="", cwd=None, check=True, setup=None):
    """Run a console script and return its `CommandResult`.

    A `str` in `args` is split with shell rules; any other object is one argument. `setup` is a
    function that the child process calls before the script.
    """
    argv = [part for arg in args for part in (shlex.split(arg) if type(arg) is str else [str(arg)])]
    with tempfile.TemporaryDirectory() as temp_directory:
        stream_paths = [Path(temp_directory, name) for name in ("in", "out", "err")]
        stream_paths[0].write_bytes(stdin if isinstance(stdin, bytes) else stdin.encode())
        process = _context.Process(
            target=_run_entry_point, args=(argv, stream_paths, cwd or temp_directory, setup)
        )
        process.start()
        process.join(_TIMEOUT_SECONDS)
        process.kill()
        process.join()
        outputs = [path.read_bytes().decode() for path in stream_paths[1:]]
    result = CommandResult(process.exitcode, *outputs)
    assert not check or result.returncode == 0, result.stdout[-2000:] + result.stderr[-4000:]
    return result


def run_expecting_error(*args, **options):
    """Run a command that must fail without a traceback, and return the last line of stderr."""
    result = run_command(*args, check=False, **options)
    assert result.returncode != 0
    assert "Traceback" not in result.stderr, result.stderr
    assert "begin training" not in result.stdout
    return result.stderr.strip().split("\n")[-1]


def use_loopback_interface():
    """Bind gloo to the loopback interface. Pass it as `setup` for each distributed rank."""
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"


def _run_entry_point(argv, stream_paths, cwd, setup):
    multiprocessing.set_start_method(None, force=True)  # The platform's default, as for users.
    for descriptor, path in enumerate(stream_paths):
        os.dup2(os.open(path, os.O_RDWR | os.O_CREAT), descriptor)
    sys.stdin = os.fdopen(0, encoding="utf-8")
    logging.root.handlers.clear()
    os.chdir(cwd)
    sys.argv = argv
    (entry_point,) = entry_points(group="console_scripts", name=argv[0])
    if setup:
        setup()
    try:
        sys.exit(entry_point.load()())
    except Exception:
        sys.excepthook(*sys.exc_info())
        sys.exit(1)

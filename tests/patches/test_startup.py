"""The start-up hook, in new interpreters."""

import subprocess
import sys
import sysconfig

import pytest

pytestmark = pytest.mark.e2e

LIST_HOOK_IMPORTS_PROGRAM = """
import sys
sys.path.append(sys.argv[1])
before = set(sys.modules)
import _fairseq_cwr_startup
_fairseq_cwr_startup.install_finder()
print(*set(sys.modules) - before)
"""

COMPARE_ATTRIBUTES_PROGRAM = """
import argparse, dataclasses, sys, torch, typing
owners = argparse, argparse.ArgumentParser, dataclasses, torch.jit, torch.serialization, typing
before = [dict(vars(owner)) for owner in owners], torch.load, sys.excepthook
import fairseq
assert ([dict(vars(owner)) for owner in owners], torch.load, sys.excepthook) == before
assert "fairseq_cwr.tasks" not in sys.modules
"""

UNPATCHED_IMPORT_PROGRAM = """
import fairseq
fairseq.__loader__ = None
import fairseq_cwr.tasks
"""


def run_python(*args):
    return subprocess.run([sys.executable, "-P", *args], capture_output=True, text=True)


def test_hook_is_installed_once_and_imports_no_package():
    program = (
        "import json, sys; print(str(sys.meta_path).count('FairseqFinder'),"
        "*(name for name in sys.modules if name.startswith(('fairseq', 'numpy', 'torch'))))"
    )
    assert run_python("-c", program).stdout.split() == ["1"]
    imported = run_python(
        "-S", "-c", LIST_HOOK_IMPORTS_PROGRAM, sysconfig.get_path("purelib")
    ).stdout
    assert imported.split() == ["_fairseq_cwr_startup"]


def test_importing_fairseq_leaves_torch_and_standard_library_unchanged():
    result = run_python("-c", COMPARE_ATTRIBUTES_PROGRAM)
    assert result.returncode == 0, result.stderr


def test_tasks_reject_fairseq_imported_without_hook():
    assert "without the start-up hook" in run_python("-c", UNPATCHED_IMPORT_PROGRAM).stderr

"""Each patch fixes a defect that fairseq shows without it."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.patches.scenarios import get_patch_names

pytestmark = pytest.mark.e2e

#: How each scenario fails without its patch.
UPSTREAM_FAILURES = {
    "allow_checkpoint_broadcast": "Weights only load failed",
    "allow_checkpoint_types": "Weights only load failed",
    "copy_atomically": "AssertionError: truncated",
    "decode_raw_text": "AssertionError: pieces remain",
    "defer_metric_imports": "AssertionError: imported eagerly",
    "fix_hydra_help": "LazyCompletionHelp",
    "guard_resume": "AssertionError: trained further",
    "keep_last_batch": "AssertionError: dropped",
    "list_task_flags": "AssertionError: not listed",
    "migrate_checkpoints": "Unexpected key(s) in state_dict",
    "preload_loader_workers": "AssertionError: not preloaded",
    "print_input_errors": "AssertionError: default hook",
    "provide_jit_script": "has no attribute 'script'",
    "provide_missing_type": "cannot import name '_MISSING_TYPE'",
    "record_data_identity": "DID NOT RAISE",
    "register_tasks_on_demand": "Could not infer task type",
    "reject_training_flags": "DID NOT RAISE",
    "resolve_user_dir": "not globally unique",
    "score_raw_text": "AssertionError: scored pieces",
    "select_trainer_class": "AssertionError: base class",
    "silence_hydra_warnings": "is no longer experimental",
    "unwrap_optional_types": "is not callable",
    "validate_before_start": "AssertionError: started",
}
PYTHON_3_15_PATCHES = ("defer_metric_imports", "provide_missing_type")


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    directory = tmp_path_factory.mktemp("scenarios")
    # -P and the appended path keep an installed package ahead of the clone's.
    program = (
        "import runpy, sys; sys.path.append(sys.argv.pop());"
        "runpy.run_module('tests.patches.scenarios', run_name='__main__', alter_sys=True)"
    )
    subprocess.run(
        [sys.executable, "-P", "-c", program, directory, Path(__file__).parents[2]], check=True
    )
    return json.loads((directory / "outcomes.json").read_text())


@pytest.mark.parametrize("name", get_patch_names())
def test_scenario_fails_without_patch_and_passes_with_it(outcomes, name):
    if name in PYTHON_3_15_PATCHES and sys.version_info < (3, 15):
        pytest.skip("the patch takes effect on Python 3.15")
    unpatched, patched = (tracebacks[name] for tracebacks in outcomes)
    assert patched == ""
    assert UPSTREAM_FAILURES[name] in unpatched

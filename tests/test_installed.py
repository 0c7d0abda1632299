"""The package as pip installs it, outside the repository."""

import os
import shlex
import shutil
import site
import subprocess
import sysconfig
import venv
from pathlib import Path

import pytest

from tests.support.training import COMMON_FLAGS, TRANSFORMER_FLAGS

REPOSITORY_ROOT = Path(__file__).parents[1]
FROM_PRETRAINED_PROGRAM = """
import fairseq_cwr
from fairseq.models.transformer import TransformerModel
TransformerModel.from_pretrained("model", "checkpoint_last.pt", {data!r})
print(fairseq_cwr.__file__)
"""


def run_process(*command, **options):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    args = list(map(str, command))
    result = subprocess.run(args, capture_output=True, text=True, env=environment, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.mark.e2e
def test_plugin_installed_from_git_url_loads_in_any_directory(data_bin, tmp_path):
    source, venv_directory = tmp_path / "source", tmp_path / "environment"
    work_directory = tmp_path / "work"
    shutil.copytree(
        REPOSITORY_ROOT / "fairseq_cwr",
        source / "fairseq_cwr",
        ignore=shutil.ignore_patterns("__pycache__"),
    )
    for name in ("pyproject.toml", "setup.py", "README.md"):
        shutil.copy(REPOSITORY_ROOT / name, source)
    for command in ("init", "add .", "-c user.name=test -c user.email=test@localhost commit -m x"):
        run_process("git", *command.split(), cwd=source)

    # The dependencies come from this environment, whose own start-up hook is not run.
    venv.create(venv_directory, symlinks=True, with_pip=True)
    python = venv_directory / "bin" / "python"
    site_packages = Path(sysconfig.get_path("purelib", vars={"base": venv_directory}))
    (site_packages / "dependencies.pth").write_text("\n".join(site.getsitepackages()))
    pip_flags = "--no-deps --no-index --no-build-isolation --ignore-installed"
    run_process(python, "-m", "pip", "install", *pip_flags.split(), f"git+{source.as_uri()}")

    work_directory.mkdir()
    flags = f"--user-dir fairseq_cwr --task translation_perturb {TRANSFORMER_FLAGS} {COMMON_FLAGS}"
    flags += " --save-dir model"
    log = run_process(
        python, "-m", "fairseq_cli.train", data_bin, *shlex.split(flags), cwd=work_directory
    )
    assert "src_changed" in log
    output = run_process(
        python, "-c", FROM_PRETRAINED_PROGRAM.format(data=str(data_bin)), cwd=work_directory
    )
    assert str(site_packages / "fairseq_cwr") in output
    assert "Line 1" in run_process(
        venv_directory / "bin" / "fairseq-cwr", "preview", data_bin, cwd=work_directory
    )

"""Install the start-up hook beside the package. The metadata is in pyproject.toml."""

from pathlib import Path

from setuptools import setup
from setuptools.command.build_py import build_py

HOOK_SOURCE = "fairseq_cwr/patches/startup.py"
HOOK_MODULE = "_fairseq_cwr_startup"


class BuildWithStartupHook(build_py):
    """Add the hook as a top-level module, and the files that make `site` call it."""

    def run(self) -> None:
        """Build the package, and then write the hook's files."""
        super().run()
        # An editable wheel holds the contents of install_lib, not those of build_lib.
        install = self.get_finalized_command("install")
        directory = Path(install.install_lib if self.editable_mode else self.build_lib)
        self.copy_file(HOOK_SOURCE, str(directory / f"{HOOK_MODULE}.py"))
        # Python 3.15 reads the .start file, and then ignores the import in the .pth file (PEP 829).
        (directory / "fairseq_cwr.start").write_text(f"{HOOK_MODULE}:install_finder\n")
        (directory / "fairseq_cwr.pth").write_text(
            f"import {HOOK_MODULE}; {HOOK_MODULE}.install_finder()\n"
        )


setup(cmdclass={"build_py": BuildWithStartupHook})

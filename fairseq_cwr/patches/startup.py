"""The start-up hook, which setup.py installs as the top-level module `_fairseq_cwr_startup`.

fairseq fails on import, before `--user-dir` is read, so the patches cannot wait for the plugin.
Every Python process in the environment runs this module: it must import nothing but `sys`.
"""

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from importlib.machinery import ModuleSpec


class FairseqFinder:
    """A meta path finder that handles fairseq's modules and no others."""

    @staticmethod
    def find_spec(
        name: str, path: "Sequence[str] | None" = None, target: object = None
    ) -> "ModuleSpec | None":
        """Return a patching spec if `name` is a fairseq module with patches, else None."""
        if name.partition(".")[0] != "fairseq":
            return None
        from fairseq_cwr.patches import find_patched_spec

        return find_patched_spec(name, path)


def install_finder() -> None:
    """Put the finder first on `sys.meta_path`. `site` can call this more than once."""
    if FairseqFinder not in sys.meta_path:
        sys.meta_path.insert(0, FairseqFinder)

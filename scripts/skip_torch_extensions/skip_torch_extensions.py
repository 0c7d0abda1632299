"""Build fairseq without the extensions that link against torch.

They take most of the compile time, and only Levenshtein, insertion, BASE-layer and simultaneous
models need them. fairseq's setup.py can skip all of its extensions or none, and batching and
`fairseq-generate` need the others. uv installs this plugin into fairseq's build environment only.
"""

from setuptools import Distribution


def remove_torch_extensions(distribution: Distribution) -> None:
    """Remove the extensions that link against torch from `distribution`."""
    distribution.ext_modules = [
        extension
        for extension in distribution.ext_modules or []
        if "torch" not in extension.libraries
    ]

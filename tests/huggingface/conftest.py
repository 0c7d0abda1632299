import gc
from importlib.util import find_spec

import pytest

if not all(map(find_spec, ("accelerate", "transformers"))):
    collect_ignore_glob = ["test_*.py"]


@pytest.fixture(autouse=True)
def freeze_heap():
    """Exclude imported modules from the full garbage collection that starts each training."""
    gc.freeze()
    yield
    gc.unfreeze()

import re
from pathlib import Path

DOC_PATH = Path(__file__).parents[2] / "docs" / "python-api.md"


def test_python_api_example_runs():
    (example,) = re.findall(r"```python\n(.*?)```", DOC_PATH.read_text(encoding="utf-8"), re.DOTALL)
    namespace = {}
    exec(example, namespace)
    assert namespace["noisy"].shape == namespace["batch"].shape

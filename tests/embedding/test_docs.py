import re
import subprocess
import sys
from pathlib import Path

DOC_PATH = Path(__file__).parents[2] / "docs" / "embedding-api.md"


def test_embedding_api_examples_run_without_fairseq():
    examples = re.findall(r"```python\n(.*?)```", DOC_PATH.read_text(encoding="utf-8"), re.DOTALL)
    assert examples
    preamble = "import sys, torch; sys.modules['fairseq'] = None; torch.manual_seed(0)"
    subprocess.run([sys.executable, "-c", "\n".join([preamble, *examples])], check=True)

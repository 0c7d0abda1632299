"""The entry point of `python -m fairseq_cwr`."""

import sys

from fairseq_cwr.cli import main

if __name__ == "__main__":
    sys.exit(main())

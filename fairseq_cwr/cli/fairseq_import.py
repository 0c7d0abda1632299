"""Importing fairseq without its logging set-up or needless garbage collection."""

import gc
import importlib
import logging
import sys


def configure_logging() -> None:
    """Configure logging at WARNING level. fairseq's import would otherwise set INFO."""
    logging.basicConfig(format="fairseq-cwr: warning: %(message)s", level=logging.WARNING)


def import_fairseq() -> None:
    """Import fairseq with the garbage collector off."""
    configure_logging()
    if "fairseq" in sys.modules:
        return
    # Modules live until exit, so scanning them is wasted work, both now and at exit.
    gc.disable()
    try:
        importlib.import_module("fairseq")
    finally:
        gc.freeze()
        gc.enable()

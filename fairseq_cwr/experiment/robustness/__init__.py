"""Translate and score corrupted copies of a test set, for the `robustness` command and studies."""

"""The progress display of `train`: one bar on a terminal, and otherwise a line now and then."""

import sys
import time
from contextlib import ExitStack
from typing import NoReturn

from tqdm import tqdm
from tqdm.contrib.logging import logging_redirect_tqdm

from fairseq_cwr.autotrain.listener import Progress

_BAR_FORMAT = "{desc}: {percentage:3.0f}%|{bar}| {n_fmt}/{total_fmt}{postfix}, {remaining} left"
_LINE_FORMAT = "{desc}: {n_fmt}/{total_fmt}{postfix}, {remaining} left"
_LINE_INTERVAL_SECONDS = 30
#: The weight of the latest interval in the speed from which the time left is computed.
_SPEED_SMOOTHING = 0.02


class TerminalListener:
    """Prints messages to standard output, and progress to standard error."""

    def __init__(self) -> None:
        self._stack = ExitStack()
        self._bar: tqdm[NoReturn] | None = None
        self._stage = ""
        self._start_time = self._line_time = 0.0
        self._start_count = 0
        self._has_advanced = False

    def show_message(self, text: str) -> None:
        """End the current bar, and print `text` as a paragraph."""
        self.close()
        print(text, end="\n\n", flush=True)

    def show_progress(self, progress: Progress) -> None:
        """Update the bar, or print a line if the last one is old enough."""
        stage, count, total, values = progress
        now = time.monotonic()
        is_new_stage = stage != self._stage
        # The first step loads and compiles the model, so the speed is measured from its end.
        if is_new_stage or (count > self._start_count and not self._has_advanced):
            self.close()
            self._has_advanced = not is_new_stage
            self._stage, self._start_count = stage, count
            self._start_time = self._line_time = now
            if sys.stderr.isatty():
                self._bar = self._open_bar(progress)
        postfix = ", ".join(f"{name} {value:.2f}" for name, value in values.items())
        if self._bar is not None:
            self._bar.total = total
            self._bar.set_postfix_str(postfix, refresh=False)
            self._bar.update(count - self._bar.n)
        elif now - self._line_time >= _LINE_INTERVAL_SECONDS:
            self._line_time = now
            line = tqdm.format_meter(
                count,
                total,
                now - self._start_time,
                prefix=stage,
                bar_format=_LINE_FORMAT,
                postfix=postfix,
                initial=self._start_count,
            )
            print(line, file=sys.stderr, flush=True)

    def close(self) -> None:
        """Remove the current bar."""
        self._stack.close()
        self._bar, self._stage = None, ""

    def _open_bar(self, progress: Progress) -> "tqdm[NoReturn]":
        self._stack.enter_context(logging_redirect_tqdm())
        bar = tqdm(
            desc=progress.stage,
            total=progress.total_count,
            initial=progress.completed_count,
            bar_format=_BAR_FORMAT,
            smoothing=_SPEED_SMOOTHING,
            miniters=1,
            dynamic_ncols=True,
            leave=False,
        )
        return self._stack.enter_context(bar)

"""Atomic writes of files and directories, and temporary paths that do not outlive a process."""

import glob
import shutil
import signal
import tempfile
import threading
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NoReturn

from fairseq_cwr.errors import InputError
from fairseq_cwr.textfile import write_lines

_TEMP_SUFFIX = ".partial"


@contextmanager
def write_atomically(destination: Path) -> Iterator[Path]:
    """Yield a path to write a file or directory to, and rename it to `destination` on success."""
    with reserve_temp_path(destination) as temp_path:
        yield temp_path
        temp_path.replace(destination.resolve())


def write_text_atomically(destination: Path, text: str) -> None:
    """Replace `destination` with `text` in UTF-8. A path's undecodable bytes are escaped."""
    with write_atomically(destination) as temp_path:
        temp_path.write_text(text, encoding="utf-8", errors="backslashreplace", newline="\n")


def write_lines_atomically(destination: Path, lines: Iterable[str]) -> None:
    """Replace `destination` with `lines`, as `write_lines` writes them."""
    with write_atomically(destination) as temp_path:
        write_lines(temp_path, lines)


@contextmanager
def create_directory_atomically(destination: Path) -> Iterator[Path]:
    """Yield an empty directory that becomes `destination`, which must be absent or empty."""
    if destination.exists() and (not destination.is_dir() or any(destination.iterdir())):
        raise InputError(
            f"Output path {destination} exists and is not an empty directory: pass another path "
            "or delete it."
        )
    with write_atomically(destination) as directory:
        directory.mkdir()
        yield directory


@contextmanager
def replace_directory(destination: Path) -> Iterator[Path]:
    """Yield an empty directory that replaces `destination`, which is deleted only afterwards."""
    destination = destination.resolve()
    with reserve_temp_path(destination) as directory:
        directory.mkdir()
        yield directory
        previous = directory.with_name(f"{directory.name}.previous")
        try:
            with suppress(FileNotFoundError):
                destination.rename(previous)
            directory.rename(destination)
        finally:
            if previous.exists() and not destination.exists():
                previous.rename(destination)


@contextmanager
def reserve_temp_path(path: Path) -> Iterator[Path]:
    """Yield an unused path with the name of `path`, in a hidden directory beside `path`.

    The directory is deleted when the block exits, also on SIGTERM or SIGHUP. After SIGKILL or a
    power failure, the next call for the same `path` deletes it.
    """
    from filelock import FileLock, Timeout  # Deferred: the import takes 0.1 s.

    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    prefix, lock_name = f".{path.name}.", f"{path.name}.lock"
    # The lock is acquired before the temporary path exists, so an unlocked one has no owner.
    pattern = f"{glob.escape(prefix)}*{_TEMP_SUFFIX}/{glob.escape(path.name)}"
    for existing_path in path.parent.glob(pattern):
        with suppress(Timeout, OSError):
            lock = FileLock(existing_path.with_name(lock_name))
            lock.acquire(blocking=False)
            lock.release()
            shutil.rmtree(existing_path.parent)
    with _exit_on_termination(), ExitStack() as stack:
        temp_directory = Path(tempfile.mkdtemp(_TEMP_SUFFIX, prefix, path.parent))
        stack.callback(shutil.rmtree, temp_directory, ignore_errors=True)
        stack.enter_context(FileLock(temp_directory / lock_name))
        yield temp_directory / path.name


@contextmanager
def _exit_on_termination() -> Iterator[None]:
    """Raise `SystemExit` on SIGTERM and SIGHUP, whose default action skips every `finally`."""

    def raise_exit(signal_number: int, _: object) -> NoReturn:
        raise SystemExit(128 + signal_number)

    is_main_thread = threading.current_thread() is threading.main_thread()
    with ExitStack() as stack:
        for signal_number in (signal.SIGTERM, signal.SIGHUP):
            if is_main_thread and signal.getsignal(signal_number) == signal.SIG_DFL:
                stack.callback(signal.signal, signal_number, signal.SIG_DFL)
                signal.signal(signal_number, raise_exit)
        yield

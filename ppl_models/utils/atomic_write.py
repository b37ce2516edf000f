"""Atomic file writes: the target is either replaced completely or left unchanged."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile

_REMEDY_BY_ERRNO: dict[int | None, str] = {
    errno.ENOSPC: "Free some disk space, or write to another disk",
    errno.EDQUOT: "Free some disk space, or write to another disk",
    errno.EFBIG: "Raise the file size limit (ulimit -f), or write to another file system",
}


def validate_writable_path(path: str | Path) -> Path:
    """Return the resolved `path`, or raise if it is not writable. Call this before computing the file's contents."""
    target = Path(os.path.realpath(Path(path).expanduser()))
    try:
        with suppress(FileNotFoundError, NotADirectoryError):
            target.stat()  # raises for a name that is too long, which `exists` ignores
        if target.exists() and not target.is_file():
            cause = "it is a directory" if target.is_dir() else "it is not a regular file"
        elif target.exists() and not os.access(target, os.W_OK):
            cause = "it is read-only"
        elif not target.parent.is_dir():
            cause = f"there is no directory {Path(path).parent}"
        else:
            TemporaryFile(dir=target.parent).close()
            return target
    except OSError as error:
        cause = error.strerror or str(error)
    raise ValueError(f"Cannot write {path}: {cause}. Choose another file.")


@contextmanager
def replace_file_atomically(target: Path) -> Iterator[Path]:
    """Yield a temporary path that replaces `target` if the block succeeds. Re-raise an `OSError` naming `target`."""
    try:
        # A file in a temporary directory gets the default permissions, whereas a temporary file is owner-only.
        with TemporaryDirectory(dir=target.parent, prefix=".ppl-models-") as directory:
            temporary_path = Path(directory, target.name)
            yield temporary_path
            with temporary_path.open("rb+") as file:
                os.fsync(file.fileno())
            if target.exists():
                temporary_path.chmod(target.stat().st_mode)
            temporary_path.replace(target)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else str(error)
        message = f"Cannot write {target}: {cause}. {_REMEDY_BY_ERRNO.get(error.errno, 'Choose another file')}."
        raise (OSError(error.errno, message) if error.errno else OSError(message)) from None


def write_text_atomically(target: Path, text: str) -> None:
    with replace_file_atomically(target) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8", errors="replace")

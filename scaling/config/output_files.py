"""Writing a command's output file, so that a failure leaves the earlier one as it was."""

import errno
import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any, TextIO
from uuid import uuid4

_TEXT: dict[str, Any] = {"errors": "backslashreplace", "newline": "\n"}
# These name an open stream, even where the shell has pointed it at a file.
_STREAMS = ("/dev/stdout", "/dev/stderr", "/dev/fd/", "/proc/")


@contextmanager
def whole_file(
    path: Path, *, may_replace: bool = True, private: bool = False, encoding: str = "utf-8"
) -> Iterator[TextIO]:
    """What is written takes the file's place when the block ends without an error.

    A path that cannot be written raises `OSError` before the block begins. A `private` file is its owner's alone.
    """
    exists = path.exists()
    if exists and not may_replace:
        raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST))
    if str(path).startswith(_STREAMS) or (exists and not path.is_file()):
        with path.open("w", encoding=encoding, **_TEXT) as stream:
            yield stream
        return
    if exists and not os.access(path, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
    # A link goes on pointing at the file.
    target = Path(os.path.realpath(path))
    if exists and not os.access(target.parent, os.W_OK):
        yield from _copied_in(target, encoding)
    else:
        yield from _renamed_in(target, encoding, private=private)


def _renamed_in(target: Path, encoding: str, *, private: bool) -> Iterator[TextIO]:
    draft = target.with_name(f".poolcast-{uuid4().hex}.part")
    descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600 if private else 0o666)
    try:
        with os.fdopen(descriptor, "w", encoding=encoding, **_TEXT) as file:
            if target.exists() and not private:
                draft.chmod(stat.S_IMODE(target.stat().st_mode))
            yield file
            file.flush()
            os.fsync(descriptor)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def _copied_in(target: Path, encoding: str) -> Iterator[TextIO]:
    """For a file whose folder takes no other, so that nothing can be renamed into its place."""
    with TemporaryFile("w+", encoding=encoding, **_TEXT) as draft:
        yield draft
        draft.seek(0)
        with target.open("w", encoding=encoding, **_TEXT) as file:
            shutil.copyfileobj(draft, file)

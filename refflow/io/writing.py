"""How every file is written: an earlier one stays as it is until the new one is whole."""

import errno
import os
import stat
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

PathLike = str | os.PathLike[str]


@contextmanager
def replacing(path: PathLike) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` if the block ends well. Its folder is made.

    A symbolic link is followed, and an earlier file's permissions are kept. A pipe, a device or
    the process's own output cannot be replaced, so it is written directly.
    """
    with _drafting() as drafts, _opened(Path(path), drafts) as file:
        yield file


def write_file(path: PathLike, content: bytes | str) -> None:
    """Text is written as UTF-8."""
    write_files([(path, content)])


def write_files(files: Iterable[tuple[PathLike, bytes | str]]) -> None:
    """None takes its place until all are on disk. Then they do, in the order given."""
    with _drafting() as drafts:
        for path, content in files:
            with _opened(Path(path), drafts) as file:
                file.write(_encoded(content))


def check_file(path: PathLike) -> None:
    """Raises now, and not after a long run, if the file could not be written. It makes nothing."""
    with _naming(path):
        if not _is_stream(Path(path), _earlier(Path(path))):
            _probe(Path(path).resolve().parent)


def check_folder(path: PathLike) -> None:
    """The same for a folder that files are to be written to."""
    with _naming(path):
        _probe(Path(os.path.realpath(path)))


def _encoded(content: bytes | str) -> bytes:
    return content.encode(errors="backslashreplace") if isinstance(content, str) else content


def _probe(folder: Path) -> None:
    nearest = next(place for place in (folder, *folder.parents) if os.path.lexists(place))
    with tempfile.TemporaryFile(dir=nearest, buffering=0) as file:
        file.write(b"\0")  # a full disk may still take an empty file


@contextmanager
def _drafting() -> Iterator[dict[Path, Path]]:
    """Each draft, and the file whose place it takes at the end."""
    drafts: dict[Path, Path] = {}
    try:
        yield drafts
        if any(target.exists() for target in drafts.values()):  # a manifest needs its new tensors
            for draft, target in drafts.items():
                with _naming(target), draft.open("rb") as file:
                    os.fsync(file.fileno())
        for draft, target in drafts.items():
            with _naming(target):
                draft.replace(target)
    finally:
        for draft in drafts:
            draft.unlink(missing_ok=True)


@contextmanager
def _opened(path: Path, drafts: dict[Path, Path]) -> Iterator[BinaryIO]:
    with _naming(path):
        earlier = _earlier(path)
        is_stream = _is_stream(path, earlier)
        file = _stream(path) if is_stream else _draft(path.resolve(), drafts)
    with _naming(path, only_unnamed=True), file:
        if earlier is not None and not is_stream:
            with suppress(OSError):  # only root may give a file away
                os.fchown(file.fileno(), earlier.st_uid, earlier.st_gid)
            os.fchmod(file.fileno(), stat.S_IMODE(earlier.st_mode))
        yield file


def _draft(target: Path, drafts: dict[Path, Path]) -> BinaryIO:
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".refflow-draft-{os.urandom(8).hex()}")
    file = draft.open("xb")
    drafts[draft] = target
    return file


def _stream(path: Path) -> BinaryIO:
    sys.stdout.flush()
    descriptor = _descriptor(path)
    return open(path if descriptor is None else os.dup(descriptor), "wb")


def _earlier(path: Path) -> os.stat_result | None:
    """What is there now. Renaming would get round its being read-only, so that is checked."""
    try:
        status = path.stat()
    except FileNotFoundError:
        return None
    if stat.S_ISDIR(status.st_mode):
        raise OSError(errno.EISDIR, os.strerror(errno.EISDIR))
    if _descriptor(path) is None and not os.access(path, os.W_OK):
        raise OSError(errno.EACCES, os.strerror(errno.EACCES))
    return status


def _is_stream(path: Path, status: os.stat_result | None) -> bool:
    if status is None:
        return False
    return not stat.S_ISREG(status.st_mode) or _descriptor(path) is not None


def _descriptor(path: Path) -> int | None:
    """Which of the process's outputs it is. Opening /dev/stdout anew would empty a `>> log`."""
    if path.parent == Path("/dev/fd") and path.name.isdecimal():
        return int(path.name)
    for descriptor in (1, 2):
        with suppress(OSError):  # it is closed
            if os.path.samestat(path.stat(), os.fstat(descriptor)):
                return descriptor
    return None


@contextmanager
def _naming(path: PathLike, only_unnamed: bool = False) -> Iterator[None]:
    """An error names the file that the user asked for, and not its draft."""
    try:
        yield
    except OSError as error:
        if error.errno is None or (only_unnamed and error.filename):
            raise
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None

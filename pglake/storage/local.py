"""Files on this machine. A write that has returned survives a crash, and none is seen half done."""

import errno
import os
import secrets
import shutil
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

from pglake.errors import LakeError, SqlState
from pglake.storage.urls import Entry, local_path

#: How many files are synced side by side.
_SYNCS = 16
_STATES = {
    errno.ENOENT: SqlState.UNDEFINED_FILE,
    errno.EACCES: SqlState.INSUFFICIENT_PRIVILEGE,
    errno.EPERM: SqlState.INSUFFICIENT_PRIVILEGE,
    errno.EROFS: SqlState.INSUFFICIENT_PRIVILEGE,
    errno.ENOSPC: SqlState.DISK_FULL,
    errno.EDQUOT: SqlState.DISK_FULL,
    errno.EFBIG: SqlState.DISK_FULL,
}


def file_error(action: str, name: object, error: OSError) -> LakeError:
    state = _STATES.get(error.errno or 0, SqlState.IO_ERROR)
    return LakeError(state, f'could not {action} "{name}": {error.strerror or error}')


@contextmanager
def _reporting(action: str, url: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise file_error(action, url, error) from error


@contextmanager
def _path_to(action: str, url: str) -> Iterator[Path]:
    with _reporting(action, url):
        yield Path(local_path(url) or url)


def _sync(path: Path | str) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _make_folder(folder: Path) -> None:
    if not folder.is_dir():
        _make_folder(folder.parent)
        folder.mkdir(exist_ok=True)
        _sync(folder.parent)


def _draft_suffix() -> str:
    """A draft keeps the final name, by which a sweep knows whose leftover it is."""
    return f".{secrets.token_hex(4)}.tmp"


@contextmanager
def _draft_of(path: Path) -> Iterator[Path]:
    """A file to fill, which then durably takes the place of `path`."""
    _make_folder(path.parent)
    draft = path.with_name(path.name + _draft_suffix())
    try:
        yield draft
        _sync(draft)
        draft.replace(path)
    except BaseException:
        draft.unlink(missing_ok=True)
        raise
    _sync(path.parent)


class _Drafts:
    """Many small files. Synced together, they share the disk's flushes and its folder's blocks."""

    def __init__(self) -> None:
        self._suffix = _draft_suffix()
        self._folders: dict[str, str] = {}
        #: The URL and the path of each.
        self._files: list[tuple[str, str]] = []

    def put(self, url: str, data: bytes) -> None:
        path = local_path(url) or url
        self._files.append((url, path))
        with _reporting("write", url):
            if (folder := os.path.dirname(path)) not in self._folders:
                _make_folder(Path(folder))
                self._folders[folder] = url
            with open(path + self._suffix, "wb") as draft:
                draft.write(data)
                draft.flush()
                # Linux starts writing it to disk, and does not wait.
                os.posix_fadvise(draft.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

    def finish(self) -> None:
        shares = [self._files[n::_SYNCS] for n in range(min(_SYNCS, len(self._files)))]
        with ThreadPoolExecutor(_SYNCS) as pool:
            list(pool.map(self._sync_all, shares))
        for url, path in self._files:
            with _reporting("write", url):
                os.replace(path + self._suffix, path)
        for folder, url in self._folders.items():
            with _reporting("write", url):
                _sync(folder)

    def abandon(self) -> None:
        for _, path in self._files:
            with suppress(OSError):
                os.unlink(path + self._suffix)

    def _sync_all(self, files: list[tuple[str, str]]) -> None:
        for url, path in files:
            with _reporting("write", url):
                _sync(path + self._suffix)


def _entry(url: str, status: os.stat_result) -> Entry:
    etag = f"{status.st_ino:x}-{status.st_ctime_ns:x}-{status.st_size:x}"
    return Entry(url, status.st_size, status.st_mtime, etag)


def _walk(folder: Path, url: str, deep: bool) -> Iterator[Entry]:
    with suppress(FileNotFoundError), os.scandir(folder) as entries:
        for entry in entries:
            if deep and entry.is_dir(follow_symlinks=False):
                yield from _walk(Path(entry), f"{url}/{entry.name}", deep)
            elif entry.is_file():
                with suppress(FileNotFoundError):
                    yield _entry(f"{url}/{entry.name}", entry.stat())


class LocalStore:
    def get(self, url: str) -> bytes:
        with _path_to("read", url) as path:
            return path.read_bytes()

    def get_range(self, url: str, start: int, end: int) -> bytes:
        with _path_to("read", url) as path, path.open("rb") as file:
            file.seek(start)
            return file.read(end - start)

    def chunks(self, url: str) -> Iterator[bytes]:
        with _path_to("read", url) as path, path.open("rb") as file:
            while chunk := file.read(1 << 20):
                yield chunk

    def stat(self, url: str) -> Entry:
        with _path_to("read", url) as path:
            return _entry(url, path.stat())

    def put(self, url: str, data: bytes, *, private: bool = False) -> None:
        with _path_to("write", url) as path, _draft_of(path) as draft:
            if private:
                draft.touch(0o600)
            draft.write_bytes(data)

    @contextmanager
    def putting(self) -> Iterator[Callable[[str, bytes], None]]:
        """A `put` for many files, which appear and are durable when the block ends."""
        drafts = _Drafts()
        try:
            yield drafts.put
            drafts.finish()
        except BaseException:
            drafts.abandon()
            raise

    def upload(self, url: str, source: Path) -> None:
        with _path_to("write", url) as path, _draft_of(path) as draft:
            # Across file systems it copies, and within one it costs nothing.
            shutil.move(source, draft)

    def list(self, folder: str, deep: bool) -> Iterator[Entry]:
        with _path_to("list", folder) as path:
            yield from _walk(path, folder, deep)

    def delete(self, urls: Sequence[str]) -> None:
        for url in urls:
            with _path_to("delete", url) as path:
                path.unlink(missing_ok=True)

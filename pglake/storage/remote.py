"""The objects of a bucket by their URLs. It waits for a busy store, and explains what fails."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from http.client import responses
from pathlib import Path
from secrets import token_hex
from typing import TypeVar

from pglake.errors import LakeError, SqlState, invalid
from pglake.storage import addresses
from pglake.storage.buckets import PART_SIZE, Bucket, Cause, Failure, Item
from pglake.storage.patience import Backoff
from pglake.storage.urls import Entry

_Result = TypeVar("_Result")
_WHERE = "in lake.credentials(), or in the environment of the Postgres server."
_DELETED_AT_ONCE = 1000


def _explain(action: str, url: str, failure: Failure) -> LakeError:
    failed, status = f'could not {action} "{url}"', failure.status
    answer = failure.code or (status and f"{status} {responses.get(status, '')}".strip())
    detail = f"The object store answered {answer}." if answer else ""
    if failure.cause == Cause.REFUSED_ADDRESS:
        return addresses.refusal(url)
    if failure.cause == Cause.ODD_KEY and action == "list" and failure.key:
        message = f'{failed}: "{failure.key}" is not a valid object name'
        return invalid(message, hint="Rename or remove that object.")
    if failure.cause == Cause.ODD_KEY:
        return invalid(f"{failed}: not a valid object name")
    if failure.cause != Cause.ANSWER:
        return LakeError(
            SqlState.CONNECTION_FAILURE,
            f"{failed}: the object store cannot be reached",
            hint=f"Check that it is running, and its endpoint and credentials {_WHERE}",
        )
    if failure.code in ("NoSuchBucket", "ContainerNotFound"):
        return LakeError(SqlState.UNDEFINED_FILE, f"{failed}: the bucket does not exist")
    if failure.is_missing:
        return LakeError(SqlState.UNDEFINED_FILE, f"{failed}: no such object")
    if status in (401, 403) or failure.code == "AccessDenied":
        return LakeError(
            SqlState.INSUFFICIENT_PRIVILEGE,
            f"{failed}: the object store denied access",
            detail=detail,
            hint=f"Check the credentials {_WHERE}",
        )
    if status == 301:
        message = f"{failed}: the bucket is in another region"
        return LakeError(SqlState.IO_ERROR, message, hint=f"Set its region {_WHERE}")
    outcome = "stayed too busy" if status in (429, 503) else "failed"
    return LakeError(SqlState.IO_ERROR, f"{failed}: the object store {outcome}", detail=detail)


class RemoteStore:
    def __init__(self, root: str, bucket: Bucket) -> None:
        """`root` is the bucket's URL."""
        self._root, self.bucket = root, bucket

    def _key(self, url: str) -> str:
        return url[len(self._root) + 1 :]

    def _send(self, action: str, url: str, request: Callable[[str], _Result]) -> _Result:
        backoff = Backoff(url)
        while True:
            try:
                return request(self._key(url))
            except Failure as failure:
                if not (failure.is_busy and backoff.pause()):
                    raise _explain(action, url, failure) from None

    def _entry(self, item: Item) -> Entry:
        # Azure quotes it in one kind of answer and not in the other.
        etag = (item.etag or token_hex()).strip('"')
        return Entry(f"{self._root}/{item.key}", item.size, item.modified, etag)

    def get(self, url: str) -> bytes:
        return b"".join(self.chunks(url, math.inf))

    def get_range(self, url: str, start: int, end: int, etag: str | None = None) -> bytes:
        return self._send("read", url, lambda key: self.bucket.read(key, start, end, etag))

    def chunks(self, url: str, limit: float = PART_SIZE) -> Iterator[bytes]:
        found = self._send("read", url, lambda key: self.bucket.read_whole(key, limit))
        if isinstance(found, bytes):
            yield found
            return
        # By ranges, since a store hangs up on a reader that pauses.
        for start in range(0, found.size, PART_SIZE):
            yield self.get_range(url, start, min(start + PART_SIZE, found.size), found.etag)

    def stat(self, url: str) -> Entry:
        return self._entry(self._send("read", url, self.bucket.head))

    def put(self, url: str, data: bytes) -> None:
        self._send("write", url, partial(self.bucket.write, content=data, size=len(data)))

    def upload(self, url: str, source: Path) -> None:
        size = source.stat().st_size
        self._send("write", url, partial(self.bucket.write, content=source, size=size))

    def list(self, folder: str, deep: bool) -> Iterator[Entry]:
        # A listing that fails begins again.
        backoff, given = Backoff(folder), set[str]()
        while True:
            try:
                for item in self.bucket.list(self._key(folder), deep):
                    if item.key not in given:
                        given.add(item.key)
                        yield self._entry(item)
                return
            except Failure as failure:
                if not (failure.is_busy and backoff.pause()):
                    raise _explain("list", folder, failure) from None

    def delete(self, urls: Sequence[str]) -> None:
        for start in range(0, len(urls), _DELETED_AT_ONCE):
            self._delete(urls[start : start + _DELETED_AT_ONCE])

    def _delete(self, urls: Sequence[str]) -> None:
        try:
            self._send("delete", urls[0], lambda _: self.bucket.delete([*map(self._key, urls)]))
        except LakeError as error:
            if error.sqlstate != SqlState.UNDEFINED_FILE:
                raise
            # Azure and Google stop at an object that is gone already.
            if len(urls) > 1:
                self._delete(urls[: len(urls) // 2])
                self._delete(urls[len(urls) // 2 :])

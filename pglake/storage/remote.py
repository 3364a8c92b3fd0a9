"""A bucket of any object store that obstore speaks to."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from secrets import token_hex
from typing import Any

from obstore.exceptions import BaseError, PermissionDeniedError, UnauthenticatedError
from obstore.store import ObjectStore

from pglake.errors import LakeError, SqlState, invalid
from pglake.storage import addresses
from pglake.storage.urls import Entry

_PART_SIZE = 16 << 20
_MOST_PARTS = 10_000
_PARALLEL_PARTS = 4
#: The time that a request's body takes to send counts as the store's silence.
_SMALL_UPLOAD = 256 << 10

_WHERE = "in lake.credentials(), or in the environment of the Postgres server."
_ERROR_CODE = re.compile(r"<Code>(\w+)</Code>")
_HTTP_STATUS = re.compile(r"status code: (\d{3}[ A-Za-z]*)")
_NO_ANSWER = re.compile(r"HTTP error|error sending request|timed out|body error", re.IGNORECASE)


def _explain(action: str, url: str, error: Exception) -> LakeError:
    """Only the codes of an answer are repeated: its body can quote keys and signatures."""
    text, failure = str(error), f'could not {action} "{url}"'
    answer = _ERROR_CODE.search(text) or _HTTP_STATUS.search(text)
    detail = f"The object store answered {answer[1].strip()}." if answer else ""
    if addresses.REFUSED in text:
        return addresses.refusal(url)
    if "NoSuchBucket" in detail or "ContainerNotFound" in detail:
        return LakeError(SqlState.UNDEFINED_FILE, f"{failure}: the bucket does not exist")
    if isinstance(error, FileNotFoundError):
        return LakeError(SqlState.UNDEFINED_FILE, f"{failure}: no such object")
    if isinstance(error, PermissionDeniedError | UnauthenticatedError) or "code: 403" in text:
        return LakeError(
            SqlState.INSUFFICIENT_PRIVILEGE,
            f"{failure}: the object store denied access",
            detail=detail,
            hint=f"Check the credentials {_WHERE}",
        )
    if isinstance(error, ValueError):
        return invalid(f"{failure}: not a valid object name")
    if not answer and _NO_ANSWER.search(text):
        return LakeError(
            SqlState.CONNECTION_FAILURE,
            f"{failure}: the object store cannot be reached",
            hint=f"Check that it is running, and its endpoint and credentials {_WHERE}",
        )
    if "incorrectly configured region" in text:
        message = f"{failure}: the bucket is in another region"
        return LakeError(SqlState.IO_ERROR, message, hint=f"Set its region {_WHERE}")
    return LakeError(SqlState.IO_ERROR, f"{failure}: the object store failed", detail=detail)


class RemoteStore:
    def __init__(self, root: str, client: Callable[..., ObjectStore]) -> None:
        """`root` is the bucket's URL. A patient client is for requests that take long to answer."""
        self._root, self._client = root, client
        self._bucket = client(patient=False)

    def _key(self, url: str) -> str:
        return url[len(self._root) + 1 :]

    @contextmanager
    def _key_to(self, action: str, url: str) -> Iterator[str]:
        try:
            yield self._key(url)
        except (BaseError, OSError, ValueError) as error:
            raise _explain(action, url, error) from None

    def _entry(self, item: Any) -> Entry:
        modified = item["last_modified"].timestamp()
        # Azure quotes it in one kind of answer and not in the other.
        etag = (item["e_tag"] or token_hex()).strip('"')
        return Entry(f"{self._root}/{item['path']}", item["size"], modified, etag)

    def get(self, url: str) -> bytes:
        with self._key_to("read", url) as key:
            return bytes(self._bucket.get(key).bytes())

    def get_range(self, url: str, start: int, end: int) -> bytes:
        with self._key_to("read", url) as key:
            return bytes(self._bucket.get_range(key, start=start, end=end))

    def chunks(self, url: str) -> Iterator[bytes]:
        with self._key_to("read", url) as key:
            whole = self._bucket.get(key)
            if (item := whole.meta)["size"] <= _PART_SIZE:
                yield bytes(whole.bytes())
                return
            # By ranges, since a slow reader would keep one request open past its time limit.
            del whole
            for start in range(0, item["size"], _PART_SIZE):
                options: Any = {"range": (start, min(start + _PART_SIZE, item["size"]))}
                if item["e_tag"]:
                    options["if_match"] = item["e_tag"]
                yield bytes(self._bucket.get(key, options=options).bytes())

    def stat(self, url: str) -> Entry:
        with self._key_to("read", url) as key:
            return self._entry(self._bucket.head(key))

    def put(self, url: str, data: bytes) -> None:
        self._send(url, data, len(data))

    def upload(self, url: str, source: Path) -> None:
        self._send(url, source, source.stat().st_size)

    def _send(self, url: str, content: bytes | Path, size: int) -> None:
        part = max(_PART_SIZE, size // _MOST_PARTS + 1)
        with self._key_to("write", url) as key:
            bucket = self._client(patient=size > _SMALL_UPLOAD)
            bucket.put(key, content, chunk_size=part, max_concurrency=_PARALLEL_PARTS)

    def list(self, folder: str, deep: bool) -> Iterator[Entry]:
        with self._key_to("list", folder) as key:
            bucket, prefix = self._client(patient=True), key or None
            if deep:
                for page in bucket.list(prefix, chunk_size=1000):
                    yield from map(self._entry, page)
            else:
                yield from map(self._entry, bucket.list_with_delimiter(prefix)["objects"])

    def delete(self, urls: Sequence[str]) -> None:
        try:
            with self._key_to("delete", urls[0]):
                self._client(patient=True).delete([self._key(url) for url in urls])
        except LakeError as error:
            if error.sqlstate != SqlState.UNDEFINED_FILE:
                raise
            # Azure and Google stop at an object that is gone already.
            if len(urls) > 1:
                self.delete(urls[: len(urls) // 2])
                self.delete(urls[len(urls) // 2 :])

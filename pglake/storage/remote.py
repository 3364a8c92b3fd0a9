"""A bucket of any object store that obstore speaks to."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from obstore.exceptions import BaseError, PermissionDeniedError, UnauthenticatedError
from obstore.store import ObjectStore

from pglake.errors import LakeError, SqlState
from pglake.storage.urls import Entry, split_url

_PART_SIZE = 16 << 20
_PARALLEL_PARTS = 4

_ERROR_CODE = re.compile(r"<Code>(\w+)</Code>")
_HTTP_STATUS = re.compile(r"status code: (\d{3}[ A-Za-z]*)")
_NO_ANSWER = re.compile(r"HTTP error|error sending request|timed out|body error", re.IGNORECASE)


def _explain(action: str, url: str, error: Exception) -> LakeError:
    """Only the codes of an answer are repeated: its body can quote keys and signatures."""
    text, failure = str(error), f'could not {action} "{url}"'
    answer = _ERROR_CODE.search(text) or _HTTP_STATUS.search(text)
    detail = f"The object store answered {answer[1].strip()}." if answer else ""
    if "NoSuchBucket" in detail:
        return LakeError(SqlState.UNDEFINED_FILE, f"{failure}: the bucket does not exist")
    if isinstance(error, FileNotFoundError):
        return LakeError(SqlState.UNDEFINED_FILE, f"{failure}: no such object")
    if isinstance(error, PermissionDeniedError | UnauthenticatedError) or "code: 403" in text:
        return LakeError(
            SqlState.INSUFFICIENT_PRIVILEGE,
            f"{failure}: the object store denied access",
            detail=detail,
            hint="Check the credentials in the environment of the Postgres server.",
        )
    if isinstance(error, ValueError):
        return LakeError(SqlState.INVALID_PARAMETER_VALUE, f"{failure}: not a valid object name")
    if not answer and _NO_ANSWER.search(text):
        return LakeError(
            SqlState.CONNECTION_FAILURE,
            f"{failure}: the object store cannot be reached",
            hint="Check that it is running, and its endpoint in the environment of the "
            "Postgres server.",
        )
    return LakeError(SqlState.IO_ERROR, f"{failure}: the object store failed", detail=detail)


@contextmanager
def _key_to(action: str, url: str) -> Iterator[str]:
    try:
        yield split_url(url)[2]
    except (BaseError, FileNotFoundError, ValueError) as error:
        raise _explain(action, url, error) from None


class RemoteStore:
    def __init__(self, bucket: ObjectStore) -> None:
        self._bucket = bucket

    def get(self, url: str) -> bytes:
        with _key_to("read", url) as key:
            return bytes(self._bucket.get(key).bytes())

    def get_range(self, url: str, start: int, end: int) -> bytes:
        with _key_to("read", url) as key:
            return bytes(self._bucket.get_range(key, start=start, end=end))

    def size(self, url: str) -> int:
        with _key_to("read", url) as key:
            return self._bucket.head(key)["size"]

    def put(self, url: str, data: bytes) -> None:
        self._send(url, data)

    def upload(self, url: str, source: Path) -> None:
        self._send(url, source)

    def _send(self, url: str, content: bytes | Path) -> None:
        with _key_to("write", url) as key:
            self._bucket.put(key, content, chunk_size=_PART_SIZE, max_concurrency=_PARALLEL_PARTS)

    def list(self, folder: str) -> Iterator[Entry]:
        scheme, bucket, _ = split_url(folder)
        with _key_to("list", folder) as key:
            for page in self._bucket.list(key or None, chunk_size=1000):
                for item in page:
                    url = f"{scheme}://{bucket}/{item['path']}"
                    yield Entry(url, item["size"], item["last_modified"].timestamp())

    def delete(self, urls: Sequence[str]) -> None:
        with _key_to("delete", urls[0]):
            self._bucket.delete([split_url(url)[2] for url in urls])

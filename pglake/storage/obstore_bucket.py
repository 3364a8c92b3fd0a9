"""A bucket through obstore, which is the quickest client and speaks to all three clouds."""

import re
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from functools import cache
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

from obstore.exceptions import BaseError, PermissionDeniedError, UnauthenticatedError
from obstore.store import ObjectStore

from pglake.storage import addresses, guard
from pglake.storage.buckets import PARALLEL_PARTS, Cause, Failure, Item, part_size


class Pace(NamedTuple):
    """In seconds: the wait for an answer after which a request is sent again, and when that stops.

    obstore begins that wait before it sends the request's body.
    """

    silence: float
    retrying: float


_PROMPT, _PATIENT, _UPLOAD = Pace(4, 15), Pace(30, 60), Pace(15, 10)
#: Through the relay, which sees the bytes move and hangs up when they stop.
_WATCHED = Pace(86_400, 60)
_SMALL_UPLOAD, _TINY_UPLOAD = 256 << 10, 16 << 10
_SLOW_LINK_SECONDS = 600

_ERROR_CODE = re.compile(r"<Code>(\w+)</Code>|\(code: (\w+)\)")
_HTTP_STATUS = re.compile(r"(?:status code|\(code): (\d{3})")
_ODD_KEY = re.compile(r'(?:Path|parsing Path) "(.*?)"(?: contained empty|: Encountered)', re.DOTALL)
_NO_ANSWER = re.compile(r"HTTP error|error sending request|body error", re.IGNORECASE)


def _failure(error: Exception) -> Failure:
    text = str(error)
    code, status = _ERROR_CODE.search(text), _HTTP_STATUS.search(text)
    if addresses.REFUSED in text:
        return Failure(Cause.REFUSED_ADDRESS)
    if guard.UNREACHABLE in text:
        return Failure(Cause.NO_CONNECTION)
    if (odd := _ODD_KEY.search(text)) or isinstance(error, ValueError):
        return Failure(Cause.ODD_KEY, key=odd[1] if odd else "")
    if isinstance(error, FileNotFoundError):
        number = 404
    elif isinstance(error, PermissionDeniedError | UnauthenticatedError):
        number = 403
    elif "incorrectly configured region" in text:
        number = 301
    else:
        number = int(status[1]) if status else 0
    if not (number or code) and re.search("timed out|TimedOut|kind: Timeout", text):
        return Failure(Cause.SILENCE)
    if not (number or code) and _NO_ANSWER.search(text):
        return Failure(Cause.NO_CONNECTION)
    return Failure(Cause.ANSWER, number, (code[1] or code[2]) if code else "")


@contextmanager
def _failing() -> Iterator[None]:
    try:
        yield
    except (BaseError, OSError, ValueError) as error:
        raise _failure(error) from None


def _item(found: Any) -> Item:
    return Item(found["path"], found["size"], found["last_modified"].timestamp(), found["e_tag"])


class ObstoreBucket:
    def __init__(self, opener: Callable[..., ObjectStore], *, is_guarded: bool) -> None:
        """`opener` takes the arguments that all of obstore's stores have."""
        self._opener, self._is_guarded = opener, is_guarded
        self._client = cache(self._open)
        self._slow_until = 0.0
        self._client(_PROMPT)

    def _open(self, pace: Pace, **more: str) -> ObjectStore:
        options: dict[str, Any] = {
            "allow_http": True,
            "connect_timeout": timedelta(seconds=3),
            "read_timeout": timedelta(seconds=pace.silence),
            "timeout": timedelta(days=1),
        }
        if self._is_guarded or pace == _WATCHED:
            options |= guard.client_options(self._is_guarded, is_watched=pace == _WATCHED)
        # A store that is down fails a statement in seconds. One that is busy gets more time above.
        pauses = {"init_backoff": timedelta(seconds=0.1), "max_backoff": timedelta(seconds=1.5)}
        total = timedelta(seconds=pace.retrying)
        retries = {"max_retries": 6, "backoff": pauses, "retry_timeout": total}
        return self._opener(client_options=options, retry_config=retries, **more)

    def read(self, key: str, start: int, end: int, etag: str | None) -> bytes:
        with _failing():
            if etag is None:
                return bytes(self._client(_PROMPT).get_range(key, start=start, end=end))
            options: Any = {"range": (start, end), "if_match": etag}
            return bytes(self._client(_PROMPT).get(key, options=options).bytes())

    def read_whole(self, key: str, limit: float) -> bytes | Item:
        with _failing():
            whole = self._client(_PROMPT).get(key)
            return _item(whole.meta) if whole.meta["size"] > limit else bytes(whole.bytes())

    def head(self, key: str) -> Item:
        with _failing():
            return _item(self._client(_PROMPT).head(key))

    def write(self, key: str, content: bytes | Path, size: int) -> None:
        """Only a link that has proved slow pays for the relay."""

        def send(pace: Pace) -> None:
            with _failing():
                self._client(pace).put(
                    key, content, chunk_size=part_size(size), max_concurrency=PARALLEL_PARTS
                )

        if size <= _TINY_UPLOAD or self._slow_until < time.monotonic():
            try:
                send(_PROMPT if size <= _SMALL_UPLOAD else _UPLOAD)
                return
            except Failure as failure:
                if failure.cause != Cause.SILENCE or size <= _TINY_UPLOAD:
                    raise
            self._slow_until = time.monotonic() + _SLOW_LINK_SECONDS
        send(_WATCHED)

    def list(self, folder: str, deep: bool) -> Iterator[Item]:
        with _failing():
            client, prefix = self._client(_PATIENT), folder or None
            if deep:
                for page in client.list(prefix, chunk_size=1000):
                    yield from map(_item, page)
            else:
                yield from map(_item, client.list_with_delimiter(prefix)["objects"])

    def delete(self, keys: Sequence[str]) -> None:
        with _failing():
            self._client(_PATIENT).delete(keys)


class OneLakeBucket(ObstoreBucket):
    """A workspace. It takes a batch of deletions only at the address of one of its items."""

    def delete(self, keys: Sequence[str]) -> None:
        parts = sorted(key.partition("/") for key in keys)
        for item, its_parts in groupby(parts, lambda part: part[0]):
            with _failing():
                self._client(_PATIENT, item=item).delete([part[2] for part in its_parts])

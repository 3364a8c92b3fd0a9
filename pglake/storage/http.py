"""Files on web servers, for reading. Unlike other URLs, these are percent-encoded."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from email.utils import parsedate_to_datetime
from itertools import count
from pathlib import Path
from secrets import token_hex

import httpx

from pglake.errors import LakeError, SqlState, unsupported
from pglake.storage.credentials import CredentialStore
from pglake.storage.urls import Entry, redact
from pglake.storage.web import ATTEMPTS, Unreachable, Web, pause

_STATES = {
    401: SqlState.INSUFFICIENT_PRIVILEGE,
    403: SqlState.INSUFFICIENT_PRIVILEGE,
    404: SqlState.UNDEFINED_FILE,
    410: SqlState.UNDEFINED_FILE,
}
_PARTIAL, _PAST_THE_END = 206, 416


def _unsupported(action: str, url: str) -> LakeError:
    return unsupported(f'could not {action} "{redact(url)}": HTTP is for reading single files')


class HttpStore:
    def __init__(self, web: Web, credentials: CredentialStore) -> None:
        self._web, self._credentials = web, credentials

    @contextmanager
    def _open(
        self, url: str, start: int, end: int | None, version: str | None = None
    ) -> Iterator[httpx.Response]:
        def headers_for(hop: str) -> dict[str, str]:
            headers = {"Accept-Encoding": "identity", "User-Agent": "pglake"}
            if start or end:
                headers["Range"] = f"bytes={start}-{end - 1 if end else ''}"
            if version:
                headers["If-Range"] = version
            if token := self._credentials.find(redact(hop)).options.get("token"):
                headers["Authorization"] = f"Bearer {token}"
            return headers

        with self._web.stream(url, headers_for) as response:
            status = response.status_code
            if not response.is_success and status != _PAST_THE_END:
                answer = f"{status} {httpx.codes.get_reason_phrase(status)}"
                message = f'could not read "{redact(url)}": the server answered {answer}'
                raise LakeError(_STATES.get(status, SqlState.IO_ERROR), message)
            yield response

    def chunks(self, url: str, start: int = 0, end: int | None = None) -> Iterator[bytes]:
        """A transfer that breaks off goes on where it was."""
        version = None
        for attempt in count():
            with suppress(httpx.TransportError), self._open(url, start, end, version) as response:
                if (start or end) and response.status_code != _PARTIAL:
                    cause = "it was replaced meanwhile, or the server does not send parts of files"
                    raise LakeError(SqlState.IO_ERROR, f'could not read "{redact(url)}": {cause}')
                version = response.headers.get("ETag") or response.headers.get("Last-Modified")
                for chunk in response.iter_raw():
                    start += len(chunk)
                    yield chunk
                return
            if attempt == ATTEMPTS or not version:
                raise Unreachable(url, "the transfer broke off")
            pause(attempt)

    def get(self, url: str) -> bytes:
        return b"".join(self.chunks(url))

    def get_range(self, url: str, start: int, end: int) -> bytes:
        return b"".join(self.chunks(url, start, end)) if start < end else b""

    def stat(self, url: str) -> Entry:
        # Not HEAD, which a signed URL does not permit.
        with self._open(url, 0, 1) as response:
            headers, status = response.headers, response.status_code
        size = headers.get("Content-Range" if status == _PARTIAL else "Content-Length", "")
        size = "0" if status == _PAST_THE_END else size.rpartition("/")[2]
        modified = 0.0
        with suppress(ValueError):
            modified = parsedate_to_datetime(headers.get("Last-Modified", "")).timestamp()
        # A file that the server computes, such as a spreadsheet's export, comes without a size.
        length = int(size) if size.isdecimal() else sum(map(len, self.chunks(url)))
        return Entry(url, length, modified, headers.get("ETag", "").strip('"') or token_hex())

    def put(self, url: str, data: bytes) -> None:
        raise _unsupported("write", url)

    def upload(self, url: str, source: Path) -> None:
        raise _unsupported("write", url)

    def list(self, folder: str, deep: bool) -> Iterator[Entry]:
        raise _unsupported("list", folder)

    def delete(self, urls: Sequence[str]) -> None:
        raise _unsupported("delete", urls[0])

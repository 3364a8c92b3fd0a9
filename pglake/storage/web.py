"""HTTP requests to addresses that users chose."""

import random
import re
import ssl
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import cache, cached_property
from http.cookiejar import CookieJar, DefaultCookiePolicy
from urllib.parse import unquote

import certifi
import httpx

from pglake.errors import LakeError, SqlState, invalid
from pglake.storage import addresses, guard
from pglake.storage.credentials import CredentialStore
from pglake.storage.urls import redact

ATTEMPTS = 6
#: Answers that are worth another try.
TRANSIENT = {408, 429, 500, 502, 503, 504}

_MOST_REDIRECTS = 10
_LONGEST_PAUSE = 10
_LONGEST_ANSWER = 256 << 20


class Unreachable(LakeError):
    """No answer came. The request may have been carried out all the same."""

    def __init__(self, url: str, cause: str) -> None:
        super().__init__(SqlState.CONNECTION_FAILURE, f'could not reach "{redact(url)}": {cause}')


def parse(url: str) -> httpx.URL:
    try:
        parsed = httpx.URL(url)
        if parsed.scheme in ("http", "https") and parsed.host:
            return parsed
    except (httpx.InvalidURL, ValueError):
        pass
    raise invalid(f'"{redact(url)}" is not a valid HTTP URL')


def pause(attempt: int, retry_after: str = "") -> None:
    asked = int(retry_after) if retry_after.isdecimal() else 0
    time.sleep(min(asked or random.uniform(0.05, 0.1) * 2**attempt, _LONGEST_PAUSE))


@cache
def _authorities() -> ssl.SSLContext:
    """The system's, where a company adds its own. certifi's serve a Python that finds none."""
    context = ssl.create_default_context()
    if not any(ssl.get_default_verify_paths()[:2]):
        context.load_verify_locations(certifi.where())
    return context


def _client(proxy: str | None) -> httpx.Client:
    return httpx.Client(
        proxy=proxy,
        verify=_authorities(),
        timeout=httpx.Timeout(30, connect=5),
        limits=httpx.Limits(max_connections=None),
        # One role's cookies are not for the next.
        cookies=CookieJar(DefaultCookiePolicy(allowed_domains=[])),
    )


def _cause(error: httpx.HTTPError) -> str:
    """Never the error's own text, which can quote a header."""
    if "CERTIFICATE_VERIFY_FAILED" in str(error):
        return "its certificate is not trusted"
    return "it timed out" if isinstance(error, httpx.TimeoutException) else "the connection failed"


class Web:
    def __init__(self, credentials: CredentialStore) -> None:
        self._credentials = credentials

    @cached_property
    def _direct(self) -> httpx.Client:
        return _client(None)

    @cached_property
    def _guarded(self) -> httpx.Client:
        return _client(guard.proxy_url())

    def is_allowed(self, url: str) -> bool:
        plain = redact(str(parse(url)))
        # Some servers find a way out of the prefix in such a path.
        climbs = re.search(r"[/\\]\.\.([/\\;]|$)", unquote(unquote(plain)))
        return not climbs and self._credentials.allows(plain)

    def _send(self, request: httpx.Request) -> httpx.Response:
        url = str(request.url)
        client = self._direct if self.is_allowed(url) else self._guarded
        request.extensions["timeout"] = client.timeout.as_dict()
        try:
            response = client.send(request, stream=True)
        except httpx.HTTPError as error:
            if addresses.REFUSED in str(error):
                raise addresses.refusal(url) from None
            raise Unreachable(url, _cause(error)) from None
        if response.reason_phrase == addresses.REFUSED:
            response.close()
            raise addresses.refusal(url)
        if response.reason_phrase == guard.UNREACHABLE:
            response.close()
            raise Unreachable(url, "the connection failed")
        return response

    def _insist(self, request: httpx.Request, attempts: int) -> httpx.Response:
        for attempt in range(attempts - 1):
            try:
                response = self._send(request)
            except Unreachable:
                pause(attempt)
                continue
            if response.status_code not in TRANSIENT:
                return response
            response.close()
            pause(attempt, response.headers.get("Retry-After", ""))
        return self._send(request)

    @contextmanager
    def stream(
        self, url: str, headers_for: Callable[[str], dict[str, str]]
    ) -> Iterator[httpx.Response]:
        """GET, with redirects. Each hop is judged by itself, and gets only its own headers."""
        hop = parse(url)
        for _ in range(_MOST_REDIRECTS):
            request = httpx.Request("GET", hop, headers=headers_for(str(hop)))
            with closing(self._insist(request, ATTEMPTS)) as response:
                if response.next_request is None:
                    yield response
                    return
                hop = parse(str(response.next_request.url))
        raise LakeError(SqlState.IO_ERROR, f'could not read "{redact(url)}": too many redirects')

    def call(self, request: httpx.Request, attempts: int = ATTEMPTS) -> httpx.Response:
        """The status and the whole body of the answer. It follows no redirects."""
        with closing(self._insist(request, attempts)) as response:
            body, url = bytearray(), str(request.url)
            try:
                for chunk in response.iter_bytes():
                    body += chunk
                    if len(body) > _LONGEST_ANSWER:
                        message = f'"{redact(url)}" sent more than {_LONGEST_ANSWER >> 20} MB'
                        raise LakeError(SqlState.PROGRAM_LIMIT_EXCEEDED, message)
            except httpx.HTTPError as error:
                raise Unreachable(url, _cause(error)) from None
        return httpx.Response(response.status_code, content=bytes(body), request=request)

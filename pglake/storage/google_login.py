"""Google's OAuth tokens: from a service account's key, or else the machine's own credentials."""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

import httpx

from pglake.storage.web import Web, parse

SCOPE = "https://www.googleapis.com/auth/cloud-platform"


class NoToken(Exception):
    """Its cause's text can quote a key."""


class _Answer(NamedTuple):
    status: int
    data: bytes
    headers: dict[str, str]


class GoogleLogin:
    def __init__(self, web: Web, key: str | None, scopes: Sequence[str] = (SCOPE,)) -> None:
        self._web, self._key, self._scopes = web, key, scopes
        self._credentials: Any = None

    def _call(
        self, url: str, method: str = "GET", body: Any = None, headers: Any = None, **_: Any
    ) -> _Answer:
        """A user's key names the address to ask, so that is judged like any other."""
        response = self._web.call(httpx.Request(method, parse(url), headers=headers, content=body))
        return _Answer(response.status_code, response.content, {})

    def forget(self) -> None:
        self._credentials = None

    def token(self) -> str:
        if not ((credentials := self._credentials) and credentials.valid):
            credentials = self._credentials = self._renewed()
        return str(credentials.token)

    def _renewed(self) -> Any:
        import urllib3
        from google.auth import default
        from google.auth.exceptions import GoogleAuthError
        from google.auth.transport.urllib3 import Request
        from google.oauth2.service_account import Credentials

        try:
            if self._key:
                # No other kind of key, since those can name files and programs of this machine.
                key = json.loads(self._key)
                credentials = Credentials.from_service_account_info(key, scopes=self._scopes)
                credentials.refresh(self._call)
            else:
                credentials = default(self._scopes)[0]
                credentials.refresh(Request(urllib3.PoolManager()))
        except (GoogleAuthError, AttributeError, LookupError, TypeError, ValueError) as error:
            raise NoToken from error
        return credentials

"""Requests to somebody's REST catalog: its configuration, the login, and what its errors say."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any
from urllib.parse import quote, urlencode

import httpx

from pglake.errors import LakeError, SqlState
from pglake.iceberg.schemas import Json
from pglake.rest.client_login import extra_headers, login_for
from pglake.storage.web import ATTEMPTS, Unreachable, Web, parse

_STATES = {
    400: SqlState.INVALID_PARAMETER_VALUE,
    401: SqlState.INSUFFICIENT_PRIVILEGE,
    403: SqlState.INSUFFICIENT_PRIVILEGE,
    404: SqlState.UNDEFINED_OBJECT,
    409: SqlState.SERIALIZATION_FAILURE,
    419: SqlState.INSUFFICIENT_PRIVILEGE,
}
_SECRETS = ("client_secret", "token", "access_key_id", "secret_access_key", "session_token")
_NOT_LOGGED_IN = (401, 419)


class CatalogError(LakeError):
    def __init__(self, status: int, message: str, detail: str) -> None:
        super().__init__(_STATES.get(status, SqlState.IO_ERROR), message, detail=detail)
        self.status = status

    def objects_to(self, word: str) -> bool:
        """Whether a request was refused for what it said, or did not say, about this."""
        return self.status == 400 and word in self.detail.lower()


@contextmanager
def tolerating(*statuses: int) -> Iterator[None]:
    try:
        yield
    except CatalogError as error:
        if error.status not in statuses:
            raise


def is_in_doubt(error: LakeError) -> bool:
    """Whether the request may have been carried out all the same."""
    if isinstance(error, CatalogError):
        return not 400 <= error.status < 500 or error.status == 408
    return isinstance(error, Unreachable)


def _base(url: str) -> str:
    return url.rstrip("/").removesuffix("/v1")


class Session:
    """`options` are those of a server and a user mapping. Safe to share between threads."""

    def __init__(self, name: str, options: dict[str, str], web: Web) -> None:
        self._name, self._options, self._web = name, options, web
        self._endpoint = _base(options["rest_endpoint"])
        self._login = login_for(web, self._endpoint, options)

    @cached_property
    def config(self) -> Json:
        given = {key: self._options[key] for key in ("warehouse",) if key in self._options}
        url = f"{self._endpoint}/v1/config"
        reply = self.request("GET", url, "read its configuration", query=given)
        given["uri"] = self._endpoint
        return {**(reply.get("defaults") or {}), **given, **(reply.get("overrides") or {})}

    def trusted(self, url: str) -> str:
        """A catalog behind a proxy may name itself without TLS, which would bare the login."""
        is_weaker = self._endpoint.startswith("https:") and parse(url).scheme != "https"
        return self._endpoint if is_weaker else url

    @cached_property
    def base(self) -> str:
        return _base(self.trusted(self.config["uri"]))

    def url(self, path: str) -> str:
        prefix = quote(self.config.get("prefix", "").strip("/"), safe="%/:")
        return "/".join(filter(None, [self.base, "v1", prefix, path]))

    def request(
        self,
        method: str,
        url: str,
        action: str,
        body: Json | None = None,
        *,
        query: Json | None = None,
        headers: dict[str, str] | None = None,
        token: str | None = None,
        attempts: int = ATTEMPTS,
    ) -> Any:
        """`token` is a table's own. Once that is refused, the login takes its place."""
        url += f"?{urlencode(query, quote_via=quote)}" if query else ""
        sent = {"Accept": "application/json", "User-Agent": "pglake", **(headers or {})}

        def send(token: str | None = None) -> httpx.Response:
            request = httpx.Request(method, parse(url), headers=sent, json=body)
            request.headers.update(extra_headers(self._options))
            if token:
                request.headers["Authorization"] = f"Bearer {token}"
            else:
                self._login.sign(request)
            return self._web.call(request, attempts)

        token = None if self._options["rest_auth_type"] == "sigv4" else token
        response = send(token)
        if token and response.status_code in _NOT_LOGGED_IN:
            response = send()
        if response.status_code in _NOT_LOGGED_IN and self._login.renew():
            response = send()
        with suppress(ValueError):
            reply = json.loads(response.content or "{}")
            if response.is_success and isinstance(reply, dict):
                return reply
        message = f'catalog "{self._name}" could not {action}'
        raise CatalogError(response.status_code, message, self._explanation(response))

    def _explanation(self, response: httpx.Response) -> str:
        """Only an Iceberg error is repeated, and without the secrets that it may quote."""
        said = ", which is not what a catalog says" if response.is_success else ""
        with suppress(ValueError, LookupError, TypeError):
            said = ": " + response.json()["error"]["message"]
        secrets = [*map(self._options.get, _SECRETS), *extra_headers(self._options).values()]
        secrets.append(response.request.headers.get("Authorization", "").rpartition(" ")[2])
        for secret in filter(None, secrets):
            said = said.replace(secret, "...")
        return f"It answered {response.status_code}{said[:500].rstrip('.')}."

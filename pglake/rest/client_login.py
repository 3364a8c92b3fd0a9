"""How a request to somebody's REST catalog shows who sends it."""

import time
from contextlib import suppress
from hashlib import sha256
from typing import Protocol

import httpx

from pglake.errors import LakeError, SqlState
from pglake.storage import aws
from pglake.storage.web import Web, parse

_OAUTH_ERRORS = ("invalid_client", "invalid_grant", "invalid_scope", "unauthorized_client")


class Login(Protocol):
    def sign(self, request: httpx.Request) -> None: ...
    def renew(self) -> bool:
        """After a refusal. False if another try would be the same."""


class _Bearer:
    def __init__(self, token: str | None) -> None:
        self._token = token

    def sign(self, request: httpx.Request) -> None:
        if self._token:
            request.headers["Authorization"] = f"Bearer {self._token}"

    def renew(self) -> bool:
        return False


class _OAuth(_Bearer):
    def __init__(self, web: Web, endpoint: str, options: dict[str, str]) -> None:
        self._web, self._renew_at = web, 0.0
        self._url = parse(options.get("oauth_endpoint", f"{endpoint}/v1/oauth/tokens"))
        self._form = {"grant_type": "client_credentials", "scope": options.get("scope", "catalog")}
        self._form |= {name: options[name] for name in ("client_id", "client_secret")}

    def sign(self, request: httpx.Request) -> None:
        if self._renew_at < time.monotonic():
            self.renew()
        super().sign(request)

    def renew(self) -> bool:
        response = self._web.call(httpx.Request("POST", self._url, data=self._form))
        with suppress(ValueError, LookupError, TypeError):
            granted = response.raise_for_status().json() if response.is_success else {}
            self._token = granted["access_token"].encode("ascii").decode()
            self._renew_at = time.monotonic() + 0.8 * float(granted.get("expires_in") or 3600)
            return True
        causes = [code for code in _OAUTH_ERRORS if code in response.text]
        raise LakeError(
            SqlState.INSUFFICIENT_PRIVILEGE,
            "the catalog gave no OAuth token",
            detail=f"It answered {' '.join([str(response.status_code), *causes])}.",
            hint="Check client_id and client_secret in the user mapping, and the server's scope.",
        )


class _SigV4:
    def __init__(self, options: dict[str, str]) -> None:
        self._name, self._region = options["signing_name"], options["signing_region"]
        self._keys = aws.Keys(options | {"region": self._region})

    def sign(self, request: httpx.Request) -> None:
        from botocore.auth import SigV4Auth
        from botocore.awsrequest import AWSRequest
        from botocore.credentials import Credentials

        keys = self._keys()
        headers = {"x-amz-content-sha256": sha256(request.content).hexdigest()}
        signed = AWSRequest(request.method, str(request.url), headers, request.content)
        credentials = Credentials(keys["access_key_id"], keys["secret_access_key"], keys["token"])
        SigV4Auth(credentials, self._name, self._region).add_auth(signed)
        request.headers.update(dict(signed.headers))

    def renew(self) -> bool:
        return False


def login_for(web: Web, endpoint: str, options: dict[str, str]) -> Login:
    if options["rest_auth_type"] == "oauth2":
        return _OAuth(web, endpoint, options)
    if options["rest_auth_type"] == "sigv4":
        return _SigV4(options)
    return _Bearer(options["token"] if options["rest_auth_type"] == "bearer" else None)

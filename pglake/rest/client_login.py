"""How a request to somebody's REST catalog shows who sends it."""

import time
from contextlib import suppress
from hashlib import sha256
from typing import Protocol

import httpx

from pglake.errors import LakeError, SqlState
from pglake.storage import aws, google_login
from pglake.storage.web import Web, parse

_OAUTH_ERRORS = ("invalid_client", "invalid_grant", "invalid_scope", "unauthorized_client")


def extra_headers(options: dict[str, str]) -> dict[str, str]:
    named = (name for name in options if name.startswith("header."))
    return {name.removeprefix("header."): options[name] for name in named}


def _no_token(issuer: str, detail: str, hint: str) -> LakeError:
    message = f"{issuer} gave no OAuth token"
    return LakeError(SqlState.INSUFFICIENT_PRIVILEGE, message, detail=detail, hint=hint)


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
        self._form |= {key: options[key] for key in options.keys() & {"client_id", "client_secret"}}
        self._headers = extra_headers(options)

    def sign(self, request: httpx.Request) -> None:
        if self._renew_at < time.monotonic():
            self.renew()
        super().sign(request)

    def renew(self) -> bool:
        request = httpx.Request("POST", self._url, headers=self._headers, data=self._form)
        response = self._web.call(request)
        with suppress(ValueError, LookupError, TypeError):
            granted = response.raise_for_status().json() if response.is_success else {}
            self._token = granted["access_token"].encode("ascii").decode()
            self._renew_at = time.monotonic() + 0.8 * float(granted.get("expires_in") or 3600)
            return True
        causes = [code for code in _OAUTH_ERRORS if code in response.text]
        raise _no_token(
            "the catalog",
            f"It answered {' '.join([str(response.status_code), *causes])}.",
            "Check client_id and client_secret in the user mapping, and the server's scope and "
            "oauth_endpoint.",
        )


class _Google:
    def __init__(self, web: Web, options: dict[str, str]) -> None:
        scopes = options.get("scope", google_login.SCOPE).split()
        self._login = google_login.GoogleLogin(web, options.get("service_account_key"), scopes)

    def sign(self, request: httpx.Request) -> None:
        try:
            request.headers["Authorization"] = f"Bearer {self._login.token()}"
        except google_login.NoToken as error:
            causes = [code for code in _OAUTH_ERRORS if code in str(error.__cause__)]
            raise _no_token(
                "Google",
                f"The cause was {' '.join(causes) or type(error.__cause__).__name__}.",
                "Check service_account_key in the user mapping, or GOOGLE_APPLICATION_CREDENTIALS "
                "in the environment of the Postgres server.",
            ) from None

    def renew(self) -> bool:
        self._login.forget()
        return True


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
    if options["rest_auth_type"] == "google":
        return _Google(web, options)
    if options["rest_auth_type"] == "sigv4":
        return _SigV4(options)
    return _Bearer(options["token"] if options["rest_auth_type"] == "bearer" else None)

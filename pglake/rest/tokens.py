"""OAuth: a role and its password buy a token, which stands for them in this process alone."""

import base64
import hmac
import secrets
import time
from urllib.parse import parse_qsl

from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from pglake.rest.calls import read_body
from pglake.rest.connections import Connections, Login
from pglake.rest.failures import Failure, unauthorized

LIFE_SECONDS = 3600
_MAX_FORM = 64 << 10
_EXCHANGE = "urn:ietf:params:oauth:grant-type:token-exchange"


def _basic(request: Request) -> tuple[str, str]:
    scheme, _, encoded = request.headers.get("authorization", "").partition(" ")
    pair = base64.b64decode(encoded).decode() if scheme.lower() == "basic" else ""
    role, _, password = pair.partition(":")
    return role, password


def _refusal(status: int, error: str, description: str) -> Response:
    return JSONResponse({"error": error, "error_description": description}, status)


class Tokens:
    """Tokens are signed and not stored, so memory grows with the logins and not with requests."""

    def __init__(self, connections: Connections) -> None:
        self._connections = connections
        self._key = secrets.token_bytes(32)
        #: With the time at which the last token of each expires.
        self._logins: dict[str, tuple[Login, int]] = {}

    def login_of(self, request: Request) -> Login:
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer":
            raise unauthorized("log in first, with the credential <Postgres role>:<password>")
        return self._redeem(token)

    async def grant(self, request: Request) -> Response:
        try:
            form = dict(parse_qsl((await read_body(request, _MAX_FORM)).decode(), errors="strict"))
            role, password = _basic(request)
        except ValueError:
            return _refusal(400, "invalid_request", "the request is malformed")
        if form.get("grant_type") not in ("client_credentials", _EXCHANGE):
            error = "unsupported_grant_type" if "grant_type" in form else "invalid_request"
            return _refusal(400, error, "grant_type must be client_credentials")
        login = Login(form.get("client_id", role), form.get("client_secret", password))
        try:
            if form["grant_type"] == _EXCHANGE and not login.password:
                login = self._redeem(form.get("subject_token", ""))
            # libpq would fill in an empty one from this process's environment.
            if not (login.role and login.password) or "\0" in login.role + login.password:
                raise unauthorized("client_id and client_secret must be a role and its password")
            await self._connections.check(login)
        except Failure as failure:
            error = "invalid_client" if failure.status == 401 else "invalid_request"
            return _refusal(failure.status, error, failure.message)
        reply = {
            "access_token": self._issue(login),
            "token_type": "bearer",
            "expires_in": LIFE_SECONDS,
            "issued_token_type": "urn:ietf:params:oauth:token-type:access_token",
        }
        return JSONResponse(reply, headers={"Cache-Control": "no-store"})

    def _sign(self, purpose: str, text: str) -> str:
        return hmac.digest(self._key, f"{purpose}\0{text}".encode(), "sha256").hex()[:32]

    def _issue(self, login: Login) -> str:
        now = int(time.time())
        name = self._sign("login", f"{login.role}\0{login.password}")
        self._logins = {key: held for key, held in self._logins.items() if held[1] > now}
        self._logins[name] = login, now + LIFE_SECONDS
        claim = f"{name}-{now + LIFE_SECONDS}"
        return f"{claim}-{self._sign('token', claim)}"

    def _redeem(self, token: str) -> Login:
        claim, _, signature = token.rpartition("-")
        name, _, expiry = claim.partition("-")
        is_ours = hmac.compare_digest(signature.encode(), self._sign("token", claim).encode())
        if not is_ours or int(expiry) < time.time() or name not in self._logins:
            raise unauthorized("the token is not valid, or has expired")
        return self._logins[name][0]

"""Has a catalog sign the requests to S3 for one of its tables, in place of vending keys."""

import threading
from urllib.parse import urljoin

from cachetools import TTLCache

from pglake.errors import LakeError, SqlState
from pglake.iceberg.schemas import Json
from pglake.rest.client_session import Session
from pglake.storage.urls import split_url

#: A query reads a file in many ranges, and one signature serves them all.
_REUSE_SECONDS = 30


def is_enabled(config: Json, loaded: Json, folder: str) -> bool:
    is_stated = str(config.get("s3.remote-signing-enabled")).lower() == "true"
    # Older catalogs say so only by naming pyiceberg's signer.
    is_implied = "s3.signer" in config or loaded.get("remote-signing-config") is not None
    is_denied = "s3.remote-signing-enabled" in config and not is_stated
    return split_url(folder)[0] == "s3" and (is_stated or is_implied) and not is_denied


def _endpoint(session: Session, table_url: str, config: Json, is_current: bool) -> str:
    """The specification has moved it twice."""
    base = config.get("signer.uri") or config.get("s3.signer.uri")
    path = config.get("signer.endpoint") or config.get("s3.signer.endpoint")
    if not (base or path) and is_current:
        return f"{table_url}/sign"
    base = session.trusted(base or session.base).rstrip("/") + "/"
    return session.trusted(urljoin(base, (path or "v1/aws/s3/sign").lstrip("/")))


class Signer:
    """Takes the specification's RemoteSignRequest, and gives its RemoteSignResult."""

    def __init__(
        self, session: Session, table_url: str, config: Json, loaded: Json, token: str | None
    ) -> None:
        stated = loaded.get("remote-signing-config")
        self._url = _endpoint(session, table_url, config, stated is not None)
        self._session, self._token = session, token
        headers, properties = ((stated or {}).get(key) or {} for key in ("headers", "properties"))
        self._headers = {name: ", ".join(values) for name, values in headers.items()}
        self._more = {"properties": properties} if properties else {}
        self._reads: TTLCache[str, Json] = TTLCache(1000, _REUSE_SECONDS)
        self._lock = threading.Lock()

    def __call__(self, request: Json) -> Json:
        if request["method"] not in ("GET", "HEAD"):
            return self._sign(request)
        with self._lock:
            signed = self._reads.get(key := repr(request))
        if signed is None:
            signed = self._sign(request)
            with self._lock:
                self._reads[key] = signed
        return signed

    def _sign(self, request: Json) -> Json:
        action, body = f'sign a request for "{request["uri"]}"', request | self._more
        signed: Json = self._session.request(
            "POST", self._url, action, body, headers=self._headers, token=self._token
        )
        if not (isinstance(signed.get("uri"), str) and isinstance(signed.get("headers"), dict)):
            raise LakeError(SqlState.IO_ERROR, f"the catalog did not {action}")
        return signed

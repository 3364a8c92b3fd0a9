"""How a bucket on S3, Google Cloud Storage or Azure is named and reached."""

import os
import posixpath
import re
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from obstore.exceptions import BaseError
from obstore.store import AzureStore, GCSStore

from pglake.errors import invalid
from pglake.storage import addresses
from pglake.storage.buckets import Bucket, Cause, Failure
from pglake.storage.credentials import Signer
from pglake.storage.google_login import GoogleLogin, NoToken
from pglake.storage.obstore_bucket import ObstoreBucket, OneLakeBucket
from pglake.storage.odd_keys import WithOddKeys
from pglake.storage.s3 import S3Bucket
from pglake.storage.urls import local_path, redact, split_url
from pglake.storage.web import Web, parse

# These names go into host names, so they hold nothing that could lead to another host.
_BUCKET = r"[A-Za-z0-9][\w.-]*"
_ACCOUNT = r"(?P<account>[a-z0-9]+)\.(?:blob|dfs)\.core\.windows\.net"
_CONTAINER = r"(?P<container>[a-z0-9$][a-z0-9-]*)"
_ONELAKE = r"(?P<onelake>(?:[a-z0-9]+-)?onelake)\.(?:blob|dfs)\.fabric\.microsoft\.com"
_AZURE = "(?:az|azure|abfss?|wasbs?)"
_GOOGLE = {"endpoint": "https://storage.googleapis.com", "region": "auto"}
_ROOTS = [
    re.compile(rf"{root}(?=/|\Z)", re.ASCII)
    for root in (
        rf"(?:s3[an]?|gc?s|r2)://{_BUCKET}",
        rf"{_AZURE}://{_CONTAINER}@{_ACCOUNT}",
        rf"{_AZURE}://(?P<container>\w[\w-]*)@{_ONELAKE}",
        rf"{_AZURE}://{_ACCOUNT}/{_CONTAINER}",
        rf"{_AZURE}://{_CONTAINER}",
    )
]


def _match(url: str) -> re.Match[str] | None:
    return next(filter(None, (root.match(url) for root in _ROOTS)), None)


def bucket_url(url: str) -> str | None:
    found = _match(url)
    return found[0] if found else None


def place_of(url: str) -> str:
    """One text for all the URLs that may be the same file: its bucket and key, or its path."""
    if found := _match(url):
        bucket = (found.groupdict().get("container") or split_url(url)[1]).lower()
        # Azure takes a backslash for a slash.
        path = url[found.end() :].replace("\\", "/")
    elif (local := local_path(url)) is not None:
        bucket, path = "", local
    elif web := re.match(r"(?is)https?://([^/]*)(.*)", redact(url)):
        bucket, path = web[1].lower(), unquote(web[2])
    else:
        return url
    return bucket + posixpath.normpath(f"/{path.lstrip('/')}").rstrip("/")


def _pick(options: dict[str, str], *same: str, **renamed: str) -> dict[str, Any]:
    """Options under obstore's names."""
    names = {name: name for name in same} | renamed | {"anonymous": "skip_signature"}
    return {names[name]: value for name, value in options.items() if name in names}


def _r2_options(root: str, options: dict[str, str]) -> dict[str, str]:
    """AWS's keys and endpoint in the environment are not for Cloudflare."""
    if "access_key_id" not in options or not {"account_id", "endpoint"} & {*options}:
        raise invalid(
            f'no credentials are set for "{root}"',
            hint="Call lake.set_credentials() with account_id, access_key_id and "
            "secret_access_key.",
        )
    endpoint = f"https://{options.get('account_id')}.r2.cloudflarestorage.com"
    return {"endpoint": endpoint, "region": "auto"} | options


def _azure(root: str, options: dict[str, str], *, is_guarded: bool) -> Bucket:
    named = found.groupdict() if (found := _match(root)) else {}
    same = ("account_name", "account_key", "tenant_id", "client_id", "client_secret", "endpoint")
    config = _pick(options, *same, "token", sas_token="sas_key")
    if (
        "account" in named
        and config.setdefault("account_name", named["account"]) != named["account"]
    ):
        raise invalid(f'the credentials for "{root}" are those of another storage account')
    # What was given outranks whatever else is in the environment.
    kinds = {
        "account_key": "access_key",
        "sas_token": "sas_token",
        "client_secret": "client_secret",
        "token": "bearer_token",
    }
    for name in kinds.keys() & options.keys():
        config["credential_type"] = kinds[name]
    container = named["container"]

    def open_general() -> Bucket:
        # Imported here because it is slow to load.
        from pglake.storage.azure_bucket import AzureBucket

        return AzureBucket(container, config, is_guarded=is_guarded)

    # OneLake has real folders, and so no odd keys.
    if "onelake" not in named:
        quick = ObstoreBucket(partial(AzureStore, container, **config), is_guarded=is_guarded)
        return WithOddKeys(quick, open_general)
    endpoint = config.get("endpoint", f"https://{named['onelake']}.blob.fabric.microsoft.com")

    def open_workspace(item: str | None = None, **common: Any) -> AzureStore:
        base = f"{endpoint.rstrip('/')}/{container}" if item else endpoint
        place: dict[str, Any] = {"account_name": "onelake", "endpoint": base}
        return AzureStore(item or container, **config | place, **common)

    return OneLakeBucket(open_workspace, is_guarded=is_guarded)


def _google(name: str, options: dict[str, str], web: Web, *, is_guarded: bool) -> Bucket:
    def open_general() -> Bucket:
        """Google's S3 interface takes its own tokens too."""
        # Imported here because it is slow to load.
        from pglake.storage.boto_bucket import BotoBucket

        key = options.get("service_account_key")
        if not (key or "token" in options) and (path := os.environ.get("GOOGLE_SERVICE_ACCOUNT")):
            key = Path(path).read_text()
        login = GoogleLogin(web, key)

        def sign(request: dict[str, Any]) -> dict[str, Any]:
            try:
                token = options.get("token") or login.token()
            except NoToken:
                raise Failure(Cause.ANSWER, 401) from None
            return {"uri": request["uri"], "headers": {"Authorization": [f"Bearer {token}"]}}

        signer = None if "anonymous" in options else sign
        return BotoBucket(name, _GOOGLE | options, None, signer, is_guarded=is_guarded)

    config = _pick(options, "service_account_key", token="bearer_token", endpoint="base_url")
    quick = ObstoreBucket(partial(GCSStore, name, **config), is_guarded=is_guarded)
    return WithOddKeys(quick, open_general)


def _needs_guard(endpoint: str, web: Web) -> bool:
    if web.is_allowed(endpoint):
        return False
    # Only for a clear message, which the proxy's refusal of a tunnel does not come with.
    with suppress(OSError):
        if any(map(addresses.is_internal, addresses.resolve(parse(endpoint).host))):
            raise addresses.refusal(endpoint)
    return True


def open_bucket(
    root: str, options: dict[str, str], guarded: bool, signer: Signer | None, web: Web
) -> Bucket:
    scheme, name, _ = split_url(root)
    is_guarded = guarded and _needs_guard(options.get("endpoint", ""), web)
    on_s3 = partial(S3Bucket, name, signer=signer, is_guarded=is_guarded)
    try:
        if scheme in ("s3", "r2"):
            return on_s3(options if scheme == "s3" else _r2_options(root, options))
        if scheme != "gs":
            return _azure(root, options, is_guarded=is_guarded)
        if "access_key_id" in options:
            # HMAC keys go with Google's S3 interface, which deletes one object at a time.
            return on_s3(_GOOGLE | options, disable_bulk_delete=True)
        return _google(name, options, web, is_guarded=is_guarded)
    except (BaseError, ValueError):
        # Its text can quote a key.
        raise invalid(
            f'the credentials for "{root}" are missing or malformed',
            hint="Call lake.set_credentials(). Azure needs the name of the storage account.",
        ) from None

"""A container through Azure's own library, for the odd keys that obstore refuses."""

import io
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from azure.core import MatchConditions, exceptions
from azure.core.credentials import AccessToken
from azure.identity import ClientSecretCredential, DefaultAzureCredential
from azure.storage.blob import BlobProperties, ContainerClient

from pglake.storage import guard
from pglake.storage.buckets import Cause, Failure, Item
from pglake.storage.odd_keys import checked

_VARIABLES = {
    "account_name": "AZURE_STORAGE_ACCOUNT_NAME",
    "account_key": "AZURE_STORAGE_ACCOUNT_KEY",
    "sas_key": "AZURE_STORAGE_SAS_TOKEN",
}


@contextmanager
def _failing() -> Iterator[None]:
    try:
        yield
    except exceptions.HttpResponseError as error:
        code = getattr(error, "error_code", None) or ""
        status = error.status_code or 401  # the login gave no token
        raise Failure(Cause.ANSWER, status, getattr(code, "value", code)) from None
    except exceptions.AzureError:
        raise Failure(Cause.NO_CONNECTION) from None


class _Token:
    def __init__(self, token: str) -> None:
        self._token = token

    def get_token(self, *_: str, **__: Any) -> AccessToken:
        return AccessToken(self._token, int(time.time()) + 3600)


def _credential(config: dict[str, str]) -> Any:
    if "skip_signature" in config:
        return None
    if "token" in config:
        return _Token(config["token"])
    if "client_secret" in config:
        names = ("tenant_id", "client_id", "client_secret")
        return ClientSecretCredential(*(config[name] for name in names))
    if "account_key" in config and config.get("credential_type") != "sas_token":
        return {name: config[name] for name in ("account_name", "account_key")}
    return config.get("sas_key") or DefaultAzureCredential()


def _item(found: BlobProperties) -> Item:
    return Item(found.name, found.size, found.last_modified.timestamp(), found.etag)


class AzureBucket:
    def __init__(self, container: str, config: dict[str, str], *, is_guarded: bool) -> None:
        """`config` is obstore's."""
        usual = {name: os.environ[its] for name, its in _VARIABLES.items() if its in os.environ}
        config = usual | config
        self._client = ContainerClient(
            config.get("endpoint") or f"https://{config['account_name']}.blob.core.windows.net",
            container,
            _credential(config),
            proxies=dict.fromkeys(("http", "https"), guard.proxy_url()) if is_guarded else None,
            connection_timeout=3,
            read_timeout=guard.SILENCE_SECONDS,
            retry_total=2,
            initial_backoff=0,
            increment_base=1,
            random_jitter_range=0,
        )

    def read(self, key: str, start: int, end: int, etag: str | None) -> bytes:
        same: Any = {"etag": etag, "match_condition": MatchConditions.IfNotModified} if etag else {}
        with _failing():
            return bytes(
                self._client.download_blob(checked(key), start, end - start, **same).read()
            )

    def read_whole(self, key: str, limit: float) -> bytes | Item:
        found = self.head(key)
        if found.size > limit:
            return found
        return self.read(key, 0, found.size, found.etag) if found.size else b""

    def head(self, key: str) -> Item:
        with _failing():
            return _item(self._client.get_blob_client(checked(key)).get_blob_properties())

    def write(self, key: str, content: bytes | Path, size: int) -> None:
        source = io.BytesIO(content) if isinstance(content, bytes) else content.open("rb")
        with _failing(), source:
            self._client.upload_blob(checked(key), source, length=size, overwrite=True)

    def list(self, folder: str, deep: bool) -> Iterator[Item]:
        listing = self._client.list_blobs if deep else self._client.walk_blobs
        with _failing():
            for each in listing(f"{folder}/" if folder else None):
                if isinstance(each, BlobProperties) and not each.name.endswith("/"):
                    yield _item(each)

    def delete(self, keys: Sequence[str]) -> None:
        for key in keys:
            with _failing(), suppress(exceptions.ResourceNotFoundError):
                self._client.delete_blob(checked(key))

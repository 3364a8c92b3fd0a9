"""The storage credentials that a catalog hands out with a table."""

import time

from pglake.iceberg.schemas import Json
from pglake.storage.urls import is_within, split_url

_S3 = {
    "s3.access-key-id": "access_key_id",
    "s3.secret-access-key": "secret_access_key",
    "s3.session-token": "session_token",
    "s3.endpoint": "endpoint",
    "client.region": "region",
    "s3.region": "region",
    "s3.sse.key": "sse_key",
}
_GCS = {"gcs.oauth2.token": "token", "gcs.service.host": "endpoint"}
_URL_STYLES = {"true": "path", "false": "vhost"}
_SECRETS = {"access_key_id", "token", "sas_token"}
#: For those that do not say when they expire.
_LONGEST_USE = 600


def table_config(config: Json, loaded: Json, folder: str) -> Json:
    """The catalog's settings, then the table's, then the credentials for one of its folders."""
    config = config | (loaded.get("config") or {})
    for entry in sorted(loaded.get("storage-credentials") or (), key=lambda e: len(e["prefix"])):
        if f"{folder}/".startswith(entry["prefix"]) or is_within(folder, entry["prefix"]):
            config |= entry["config"]
    return config


def vended_options(config: Json, folder: str) -> dict[str, str]:
    scheme, bucket, _ = split_url(folder)
    host = bucket.partition("@")[2]
    azure = {"adls.token": "token"}
    azure |= {f"adls.sas-token.{name}": "sas_token" for name in (host.partition(".")[0], host)}
    names = {"s3": _S3, "gs": _GCS, "abfss": azure}.get(scheme, {})
    options = {ours: config[theirs] for theirs, ours in names.items() if config.get(theirs)}
    return _with_s3_choices(options, config) if scheme == "s3" else options


def _with_s3_choices(options: dict[str, str], config: Json) -> dict[str, str]:
    if style := _URL_STYLES.get(str(config.get("s3.path-style-access")).lower()):
        options["url_style"] = style
    if (encryption := str(config.get("s3.sse.type")).lower()) != "none":
        options["sse"] = encryption
    if encryption in ("none", "s3"):
        options.pop("sse_key", None)
    return options


def has_secret(options: dict[str, str]) -> bool:
    return bool(_SECRETS & options.keys())


def renewal_time(config: Json) -> float:
    now = time.time()
    left = [int(value) / 1000 - now for name, value in config.items() if "expires-at" in name]
    return now + min([_LONGEST_USE, *(seconds / 2 for seconds in left)])

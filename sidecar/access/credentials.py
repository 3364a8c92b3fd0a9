"""Changes and lists the cluster's credentials. The backend has checked that a superuser asks."""

from pglake.protocol import Request
from pglake.storage import Storage
from pglake.storage.credentials import PLACE
from pglake_sidecar.wire.handlers import handler

_SHOWN = (*PLACE, "anonymous", "role_arn", "sts_endpoint", "tenant_id", "sse", "requester_pays")


@handler("set_credentials")
def set_credentials(request: Request, storage: Storage) -> None:
    storage.credentials.set(request["prefix"], request["options"])


@handler("merge_credentials")
def merge_credentials(request: Request, storage: Storage) -> tuple[str | None, bool]:
    return storage.credentials.saved.merge(request["encrypted"])


@handler("credentials")
def credentials(_: Request, storage: Storage) -> dict[str, dict[str, str]]:
    return {
        prefix: {name: value if name in _SHOWN else "(hidden)" for name, value in options.items()}
        for prefix, options in storage.credentials.by_prefix.items()
    }


@handler("allow_url")
def allow_url(request: Request, storage: Storage) -> None:
    storage.credentials.allow(request["prefix"], request["allowed"])


@handler("allowed_urls")
def allowed_urls(_: Request, storage: Storage) -> list[str]:
    return storage.credentials.allowed

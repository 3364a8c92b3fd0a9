"""Changes and lists the cluster's credentials. The backend has checked that a superuser asks."""

from pglake_sidecar.server import Conversation, handler

from pglake.protocol import Request
from pglake.storage.credentials import PLACE

_SHOWN = (*PLACE, "anonymous", "role_arn", "sts_endpoint", "tenant_id")


@handler("set_credentials")
def set_credentials(request: Request, talk: Conversation) -> None:
    talk.services.storage.credentials.set(request["prefix"], request["options"])


@handler("merge_credentials")
def merge_credentials(request: Request, talk: Conversation) -> tuple[str | None, bool]:
    return talk.services.storage.credentials.saved.merge(request["copies"])


@handler("credentials")
def credentials(_: Request, talk: Conversation) -> dict[str, dict[str, str]]:
    return {
        prefix: {name: value if name in _SHOWN else "(hidden)" for name, value in options.items()}
        for prefix, options in talk.services.storage.credentials.by_prefix.items()
    }


@handler("allow_url")
def allow_url(request: Request, talk: Conversation) -> None:
    talk.services.storage.credentials.allow(request["prefix"], request["allowed"])


@handler("allowed_urls")
def allowed_urls(_: Request, talk: Conversation) -> list[str]:
    return talk.services.storage.credentials.allowed

"""The SQL functions for the cluster's storage credentials, which the sidecar keeps."""

import json
from typing import Any

from pglake.backend.access import replicated_credentials
from pglake.backend.access.privileges import require_superuser
from pglake.backend.runtime import postgres, sidecar


def _request(op: str, **members: Any) -> Any:
    require_superuser("manage storage credentials")
    replicated_credentials.receive()
    return sidecar.request(op, **members)


def _change(op: str, **members: Any) -> None:
    _request(op, **members)
    replicated_credentials.send()


def set_credentials(prefix: str | None, *values: str | None) -> None:
    names = postgres.value(
        """SELECT proargnames[2:] FROM pg_proc
           WHERE proname = 'set_credentials' AND pronamespace = 'lake'::regnamespace
           ORDER BY oid LIMIT 1"""
    )
    options = {name: value for name, value in zip(names, values, strict=True) if value is not None}
    for flag in ("anonymous", "requester_pays"):
        if options.pop(flag, "f") == "t":
            options[flag] = "true"
    _change("set_credentials", prefix=prefix or "", options=options)


def drop_credentials(prefix: str) -> None:
    _change("set_credentials", prefix=prefix, options=None)


def credentials() -> list[str]:
    found = sorted(_request("credentials").items())
    return [value for prefix, options in found for value in (prefix, json.dumps(options))]


def allow_url(prefix: str) -> None:
    _change("allow_url", prefix=prefix, allowed=True)


def disallow_url(prefix: str) -> None:
    _change("allow_url", prefix=prefix, allowed=False)


def allowed_urls() -> list[str]:
    return sorted(_request("allowed_urls"))

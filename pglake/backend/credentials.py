"""The SQL functions for the cluster's storage credentials, which the sidecar keeps."""

import json
from typing import Any

from pglake.backend import postgres, replicated_credentials, sidecar
from pglake.backend.hooks import sql_function
from pglake.backend.privileges import require_superuser


def _request(op: str, **members: Any) -> Any:
    require_superuser("manage storage credentials")
    replicated_credentials.follow()
    return sidecar.request(op, **members)


def _change(op: str, **members: Any) -> None:
    _request(op, **members)
    replicated_credentials.publish()


@sql_function("lake.set_credentials")
def set_credentials(prefix: str | None, *values: str | None) -> None:
    names = postgres.value(
        """SELECT proargnames[2:] FROM pg_proc
           WHERE proname = 'set_credentials' AND pronamespace = 'lake'::regnamespace
           ORDER BY oid LIMIT 1"""
    )
    options = {name: value for name, value in zip(names, values, strict=True) if value is not None}
    if options.pop("anonymous", "f") == "t":
        options["anonymous"] = "true"
    _change("set_credentials", prefix=prefix or "", options=options)


@sql_function("lake.drop_credentials")
def drop_credentials(prefix: str) -> None:
    _change("set_credentials", prefix=prefix, options=None)


@sql_function("lake.credentials")
def credentials() -> list[str]:
    found = sorted(_request("credentials").items())
    return [value for prefix, options in found for value in (prefix, json.dumps(options))]


@sql_function("lake.allow_url")
def allow_url(prefix: str) -> None:
    _change("allow_url", prefix=prefix, allowed=True)


@sql_function("lake.disallow_url")
def disallow_url(prefix: str) -> None:
    _change("allow_url", prefix=prefix, allowed=False)


@sql_function("lake.allowed_urls")
def allowed_urls() -> list[str]:
    return sorted(_request("allowed_urls"))

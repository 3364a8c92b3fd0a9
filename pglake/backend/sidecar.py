"""Requests to the sidecar. Its questions are answered under the snapshot of the caller."""

import json
from typing import Any

from pglake.backend import postgres


def request(op: str, *, writes: bool = False, **members: object) -> Any:
    """`writes` adds "transaction" and "writer" to the "settings" that every request carries."""
    body = json.dumps({"op": op, **members})[1:-1]
    return json.loads(postgres.value("SELECT pglake.request($1, $2::bool)", body, writes))

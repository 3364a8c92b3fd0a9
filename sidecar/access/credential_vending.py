"""Vends storage credentials. The backend has worked out what the role may do."""

from typing import Any

from pglake.errors import invalid
from pglake.protocol import Request
from pglake.storage import Storage, credential_vending
from pglake_sidecar.access.location_registry import LocationRegistry
from pglake_sidecar.access.reservations import Reservations
from pglake_sidecar.wire.handlers import handler


@handler("vend_credentials")
def vend_credentials(
    request: Request, storage: Storage, registry: LocationRegistry, reservations: Reservations
) -> dict[str, Any] | None:
    """Without a "uuid" it is for a table that is yet to be created."""
    location, uuid = request["location"], request["uuid"]
    folders = (f"{location}/data", f"{location}/metadata")
    if uuid is None and any(next(storage.list(folder), None) for folder in folders):
        raise invalid(f'location "{location}" is in use')
    if registry.has_any_in(folders) or reservations.has_any_in(location):
        raise credential_vending.refusal(location, "Another table is stored inside its folders.")
    # The names of file_names.py: only VACUUM knows when no transaction needs those files.
    ours = uuid and f"{uuid[:8]}-{'?' * 12}-*"
    config = credential_vending.vend(storage, location, request["rights"], ours)
    if config and uuid is None and not reservations.claim_for_vending(location, request["role"]):
        raise invalid(f'location "{location}" is in use')
    return {"prefix": location, "config": config} if config else None

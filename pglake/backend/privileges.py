"""Checks of the calling role. The backend's SQL runs as a superuser, so nothing else checks it."""

from pglake.backend import postgres
from pglake.backend.hooks import call
from pglake.errors import LakeError, SqlState


def require_role(role: str, action: str, *, grant: str = "") -> None:
    if not postgres.value("SELECT pg_has_role($1::oid, $2::name, 'USAGE')", call.user, role):
        raise LakeError(
            SqlState.INSUFFICIENT_PRIVILEGE,
            f"permission denied to {action}",
            hint=f'Only roles with the privileges of "{grant or role}" may do that.',
        )

"""Foreign servers of the wrapper iceberg_catalog: their options, and who may use them."""

import re
from typing import Any

from pglake.backend.runtime import postgres
from pglake.errors import LakeError, SqlState, invalid

Source = dict[str, Any]

_URL = r"https?://[^/?#@\s]+(/[^?#\s]*)?"
_WORD = r"[!-~]+"
_ANY = r"(?s).+"
#: By the system catalog of the object: each option and the form of its value.
_OPTIONS = {
    "pg_foreign_server": {
        "rest_endpoint": _URL,
        "warehouse": _ANY,
        "catalog_name": _ANY,
        "rest_auth_type": "none|oauth2|bearer|sigv4|google",
        "oauth_endpoint": _URL,
        "scope": _ANY,
        "signing_name": r"[\w-]+",
        "signing_region": r"[\w-]+",
        "enable_vended_credentials": "(?i)true|false|on|off",
        "location_prefix": _ANY,
    },
    "pg_user_mapping": {
        "client_id": _ANY,
        "client_secret": _ANY,
        "token": _WORD,
        "access_key_id": _WORD,
        "secret_access_key": _WORD,
        "session_token": _WORD,
        "service_account_key": r"(?s)\s*\{.*\}\s*",
    },
}
#: Not those that say where a request goes, or where it ends.
_HEADER = r"header\.(?!(?i:host|connection|upgrade|te|(content|transfer|proxy)-.*)$)[\w-]+"
_HEADER_VALUE = r"[!-~]([ -~]*[!-~])?"
_SECRETS = {
    "oauth2": ("client_secret",),
    "bearer": ("token",),
    "sigv4": ("access_key_id", "secret_access_key"),
    "google": ("service_account_key",),
    "none": (),
}
_IMPLIED = {
    "client_id": "oauth2",
    "token": "bearer",
    "client_secret": "oauth2",
    "service_account_key": "google",
}
#: The logins that can do without secrets, by using the machine's.
_CLOUDS = {"sigv4": "AWS", "google": "Google"}

_SERVER = """
SELECT s.oid, srvowner, srvoptions, rolsuper, has_server_privilege($2::oid, s.oid, 'USAGE')
       AS is_usable,
       pg_has_role($2::oid, srvowner, 'USAGE') AS is_owned,
       (SELECT umoptions FROM pg_user_mapping WHERE umserver = s.oid AND umuser IN ($2::oid, 0)
        ORDER BY umuser DESC LIMIT 1)
FROM pg_foreign_server s
JOIN pg_foreign_data_wrapper w ON w.oid = srvfdw AND fdwname = 'iceberg_catalog'
JOIN pg_roles r ON r.oid = srvowner
WHERE srvname = $1
"""


def _parsed(entries: list[str] | None) -> dict[str, str]:
    return dict(entry.split("=", 1) for entry in entries or ())


def _elements(array: str) -> list[str]:
    """Of a text[] as Postgres prints it. As a parameter of a cast, it could be logged."""
    found = re.findall(r'(?s)"((?:[^"\\]|\\.)*)"|([^{,}]+)', array)
    return [bare or re.sub(r"(?s)\\(.)", r"\1", quoted) for quoted, bare in found]


def validate(entries: str, kind: str) -> None:
    """No message repeats a value."""
    kind = postgres.value("SELECT $1::oid::regclass", kind)
    given, known = _parsed(_elements(entries)), _OPTIONS.get(kind, {})
    if kind == "pg_foreign_table":
        raise LakeError(
            SqlState.WRONG_OBJECT_TYPE,
            "a table of another catalog is not a foreign table",
            hint="Use CREATE TABLE ... USING iceberg WITH (catalog = ...).",
        )
    for name, value in given.items():
        is_header = known and re.fullmatch(_HEADER, name, re.ASCII)
        if not (is_header or name in known):
            hint = f"Valid options are: {', '.join(known)}, header.NAME." if known else ""
            raise invalid(f'invalid option "{name}"', hint=hint)
        if not re.fullmatch(known.get(name, _HEADER_VALUE), value, re.ASCII):
            choices = known[name].replace("|", ", ") if name == "rest_auth_type" else ""
            raise invalid(f'invalid value for option "{name}"', hint=choices and f"Use: {choices}.")
    needed = ["rest_endpoint"] if kind == "pg_foreign_server" else []
    needed += ["signing_name", "signing_region"] * (given.get("rest_auth_type") == "sigv4")
    if missing := [name for name in needed if name not in given]:
        raise invalid(f'option "{missing[0]}" is required')


def find(name: str, role: int) -> postgres.Row:
    found = postgres.read_latest(lambda: postgres.rows(_SERVER, name, role))
    if not found:
        raise LakeError(
            SqlState.UNDEFINED_OBJECT,
            f'catalog "{name}" does not exist',
            hint="Use postgres, object_store, or the name of a server of the foreign-data wrapper "
            "iceberg_catalog.",
        )
    if not found[0]["is_usable"]:
        message = f"permission denied for foreign server {name}"
        raise LakeError(SqlState.INSUFFICIENT_PRIVILEGE, message)
    return found[0]


def source(name: str, role: int, /, **names: str) -> Source:
    """What the sidecar needs to speak to a catalog for a role."""
    server = find(name, role)
    chosen = _parsed(server["srvoptions"]) | _parsed(server["umoptions"])
    if "catalog_name" in chosen:
        chosen.setdefault("warehouse", chosen["catalog_name"])
    implied = next((kind for secret, kind in _IMPLIED.items() if secret in chosen), "none")
    kind = chosen.setdefault("rest_auth_type", implied)
    uses_default_chain = kind in _CLOUDS and not chosen.keys() & {*_SECRETS[kind]}
    borrows = chosen.get("enable_vended_credentials", "").lower() in ("true", "on")
    chosen["enable_vended_credentials"] = str(borrows).lower()
    # Both involve the credentials that serve the whole cluster.
    if (uses_default_chain or borrows) and not server["rolsuper"]:
        whose = f"the server's own {_CLOUDS[kind]}" if uses_default_chain else "vended"
        message = f'server "{name}" must be owned by a superuser to use {whose} credentials'
        raise LakeError(SqlState.INSUFFICIENT_PRIVILEGE, message)
    if not (uses_default_chain or chosen.keys() >= {*_SECRETS[kind]}):
        raise LakeError(
            SqlState.UNDEFINED_OBJECT,
            f'no user mapping with {" and ".join(_SECRETS[kind])} was found for server "{name}"',
            hint="A table is reached through the user mapping of its owner, or that of PUBLIC.",
        )
    return {"server": name, "options": chosen, **names}


def checked_interval(every: str) -> str:
    if postgres.value("SELECT $1::interval < '1s'", every):
        raise invalid("the interval must be at least a second")
    return every


def require_same(name: str, owner: str, role: int) -> None:
    """For background work, which must not turn to a stranger's server of that name."""
    if find(name, role)["srvowner"] != owner:
        message = f'server "{name}" has another owner than when this was set up'
        raise LakeError(SqlState.OBJECT_NOT_IN_PREREQUISITE_STATE, message)

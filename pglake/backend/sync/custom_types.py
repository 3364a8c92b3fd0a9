"""Creates a source's enums, domains and composite types here, and extends them as it does."""

from plpy import quote_ident, quote_literal

from pglake.backend.runtime import postgres
from pglake.backend.runtime.roles import run_as_caller
from pglake.backend.sync.shapes import Shape, Type
from pglake.errors import LakeError, SqlState, unsupported

_LOCAL = """
SELECT rolsuper AS is_trusted,
       ARRAY(SELECT enumlabel::text FROM pg_enum WHERE enumtypid = t.oid ORDER BY enumsortorder)
       AS labels,
       ARRAY(SELECT attname || ' ' || format_type(atttypid, atttypmod) FROM pg_attribute
             WHERE attrelid = typrelid AND attnum > 0 AND NOT attisdropped ORDER BY attnum)
       AS attributes
FROM pg_type t JOIN pg_roles r ON r.oid = typowner WHERE t.oid = to_regtype($1)
"""


def untrusted(what: str) -> LakeError:
    """Its owner could have the replication worker run any code as a superuser."""
    return LakeError(
        SqlState.INSUFFICIENT_PRIVILEGE,
        f"{what} exists here, and its owner is not a superuser",
        hint="Give it to a superuser, or drop it.",
    )


def add_schema(name: str) -> None:
    if postgres.value("SELECT to_regnamespace(quote_ident($1)) IS NULL", name):
        run_as_caller(f"CREATE SCHEMA {quote_ident(name)}")


def _create(name: str, wanted: Type) -> None:
    bodies = {"e": "TYPE {} AS ENUM ()", "c": "TYPE {} AS ()", "d": "DOMAIN {} AS {}"}
    if wanted["extension"] or wanted["kind"] not in bodies:
        how = f"CREATE EXTENSION {quote_ident(wanted['extension'] or '')}"
        raise LakeError(
            SqlState.UNDEFINED_OBJECT,
            f"type {name} does not exist here",
            hint=f"Run {how} SCHEMA {quote_ident(wanted['schema'])} here."
            if wanted["extension"]
            else "Create it as it is on the source.",
        )
    add_schema(wanted["schema"])
    run_as_caller("CREATE " + bodies[wanted["kind"]].format(name, wanted["base"]))


def _add_labels(name: str, labels: list[str], present: list[str]) -> None:
    place, known = f"BEFORE {quote_literal(present[0])}" if present else "", set(present)
    for label in labels:
        if label not in known:
            run_as_caller(f"ALTER TYPE {name} ADD VALUE {quote_literal(label)} {place}")
        place = f"AFTER {quote_literal(label)}"


def _add_attributes(name: str, members: list[list[str]], present: list[str]) -> None:
    if [" ".join(member) for member in members[: len(present)]] != present:
        raise unsupported(
            f"type {name} has other attributes here than on the source",
            hint="Alter it to match, or drop it with the tables that use it.",
        )
    for attribute, type_ in members[len(present) :]:
        run_as_caller(f"ALTER TYPE {name} ADD ATTRIBUTE {quote_ident(attribute)} {type_}")


def follow(shape: Shape) -> None:
    """Domains get no constraints, since the source has checked its rows."""
    for name, wanted in shape["types"].items():
        if not postgres.rows(_LOCAL, name):
            _create(name, wanted)
        (local,) = postgres.rows(_LOCAL, name)
        if not local["is_trusted"]:
            raise untrusted(f"type {name}")
        if wanted["kind"] == "e":
            _add_labels(name, [label for _, label in wanted["members"]], local["labels"])
        elif wanted["kind"] == "c":
            _add_attributes(name, wanted["members"], local["attributes"])

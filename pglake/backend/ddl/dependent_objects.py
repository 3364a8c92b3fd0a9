"""What Postgres drops along with a table: noted before it goes, and put back by a restore."""

import json
from typing import Any

import plpy

from pglake.backend.columns.external_columns import generated_types
from pglake.backend.runtime import postgres
from pglake.backend.runtime.calls import call
from pglake.backend.runtime.pg_class import free_name, qualified
from pglake.backend.runtime.roles import run_as, run_as_caller

DependentObjects = dict[str, Any]

#: As pglake.belongings_of has them, where they matter for reading its text.
SPELLING = {"IntervalStyle": "postgres", "standard_conforming_strings": "on", "lc_monetary": "C"}
_ROLE = """SELECT CASE WHEN $1::oid = 0 THEN 'PUBLIC'
                  ELSE (SELECT quote_ident(rolname) FROM pg_roles WHERE oid = $1::oid) END"""
_COMMANDS = {"*": "ALL", "r": "SELECT", "a": "INSERT", "w": "UPDATE", "d": "DELETE"}
_TRIGGER_MODES = {"D": "DISABLE", "R": "ENABLE REPLICA", "A": "ENABLE ALWAYS"}


def describe(relid: str) -> list[str]:
    """Under the table's lock, before the first of them is dropped."""
    found: DependentObjects = json.loads(
        postgres.value("SELECT pglake.belongings_of($1::oid)", relid)
    )
    for sequence in found["sequences"]:
        sequence |= plpy.execute(f"SELECT last_value, is_called FROM {sequence['qualified']}")[0]
    found |= json.loads(postgres.value("SELECT pglake.keys_of($1::oid)", relid))
    found["types"] = generated_types(int(relid))
    return [json.dumps(found, ensure_ascii=False)]


def set_grants(relation: str, grants: list[postgres.Row]) -> None:
    """In place of the default privileges of a new relation. Roles that are gone get none."""
    sql = """SELECT DISTINCT grantee FROM pg_class, aclexplode(relacl) WHERE oid = $1::regclass
             UNION SELECT relowner FROM pg_class WHERE oid = $1::regclass"""
    for row in postgres.rows(sql, relation):
        run_as_caller(f"REVOKE ALL ON {relation} FROM {postgres.value(_ROLE, row['grantee'])}")
    for grant in grants:
        if role := postgres.value(_ROLE, grant["grantee"]):
            option = " WITH GRANT OPTION" * grant["is_grantable"]
            run_as_caller(f"GRANT {grant['privilege']} ON {relation} TO {role}{option}")


class Restoration:
    """For a restored table. What holds users' expressions runs as its owner.

    Nothing runs as the superuser: once a schema is renamed, a name may mean someone else's table.
    """

    def __init__(self, relid: int, dependents: DependentObjects) -> None:
        (table,) = postgres.rows(
            """SELECT nspname, relname, relowner, relowner::regrole::text AS owner
               FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE c.oid = $1::oid""",
            relid,
        )
        self._schema, self._table = table["nspname"], qualified(table["nspname"], table["relname"])
        self._owner, self._owner_name = table["relowner"], table["owner"]
        self._dependents = dependents

    def run(self) -> None:
        found = self._dependents
        renamed = [(each["qualified"], self._sequence(each)) for each in found["sequences"]]
        for what, before, after in found["statements"]:
            for old, new in renamed:
                after = after.replace(*(f"{plpy.quote_literal(n)}::regclass" for n in (old, new)))
            self._attempt(what, f"{before} {self._table} {after}")
        for index in found.get("indexes", ()):
            self._index(index)
        for key in found.get("foreign_keys", ()):
            self._foreign_key(key)
        for name, mode in found["trigger_modes"].items():
            trigger = plpy.quote_ident(name)
            statement = f"ALTER TABLE {self._table} {_TRIGGER_MODES[mode]} TRIGGER {trigger}"
            self._attempt(f"the mode of trigger {trigger}", statement)
        for name in found["generated"]:
            plpy.warning(f'generated column "{name}" is restored as an ordinary one')
        # All or none: without a restrictive policy, the others would allow more than they did.
        if policies := "; ".join(filter(None, map(self._policy, found["policies"]))):
            self._attempt("the policies", policies, "Row security, if on, now hides every row.")
        set_grants(self._table, found["grants"])

    def _attempt(self, what: str, statements: str, hint: str = "Add it again yourself.") -> None:
        try:
            run_as(self._owner, statements, settings=SPELLING)
        except plpy.spiexceptions.QueryCanceled:
            raise
        except plpy.SPIError as error:
            message = f"could not restore {what} of table {self._table}"
            plpy.warning(message, detail=str(error), hint=hint)

    def _index(self, old: postgres.Row) -> None:
        """Postgres chooses a name if another index has taken the old one."""
        name, definition = plpy.quote_ident(old["name"]), old["definition"]
        sql = "SELECT to_regclass($1) IS NULL"
        chosen = name if postgres.value(sql, qualified(self._schema, old["name"])) else ""
        if old["is_key"]:
            statement = f"ALTER TABLE {self._table} ADD {chosen and 'CONSTRAINT'} {chosen}"
        else:
            statement = f"CREATE {'UNIQUE' * old['is_unique']} INDEX {chosen} ON {self._table}"
        self._attempt(f"index {name}", f"{statement} {definition}")

    def _foreign_key(self, old: postgres.Row) -> None:
        name, definition = plpy.quote_ident(old["name"]), old["definition"]
        if old["itself"]:
            targets = (f") REFERENCES {table}(" for table in (old["itself"], self._table))
            definition = definition.replace(*targets)
        statement = f"ALTER TABLE {self._table} ADD CONSTRAINT {name} {definition}"
        self._attempt(f"constraint {name}", statement)

    def _sequence(self, old: postgres.Row) -> str:
        """Returns its name. Another sequence may have taken the old one."""
        name, column = free_name(self._schema, old["name"]), plpy.quote_ident(old["column"])
        if old["identity"]:
            when = "ALWAYS" if old["identity"] == "a" else "BY DEFAULT"
            run_as_caller(
                f"""ALTER TABLE {self._table} ALTER {column}
                    ADD GENERATED {when} AS IDENTITY (SEQUENCE NAME {name} {old["options"]})"""
            )
        else:
            run_as_caller(
                f"""CREATE SEQUENCE {name} AS {old["type"]} {old["options"]};
                    ALTER SEQUENCE {name} OWNER TO {self._owner_name};
                    ALTER SEQUENCE {name} OWNED BY {self._table}.{column}"""
            )
        sql = "SELECT setval($1::regclass, $2::int8, $3::bool)"
        run_as(call.user, sql, name, old["last_value"], old["is_called"])
        set_grants(name, old["grants"])
        return name

    def _policy(self, old: postgres.Row) -> str | None:
        roles = ", ".join(filter(None, (postgres.value(_ROLE, role) for role in old["roles"])))
        if not roles:
            return None
        kind = "PERMISSIVE" if old["permissive"] else "RESTRICTIVE"
        using = f"USING ({old['using']})" if old["using"] else ""
        check = f"WITH CHECK ({old['check']})" if old["check"] else ""
        return f"""CREATE POLICY {plpy.quote_ident(old["name"])} ON {self._table} AS {kind}
                   FOR {_COMMANDS[old["command"]]} TO {roles} {using} {check}"""

"""Gives a table the columns and the key of the table that it copies."""

from collections.abc import Iterable

import plpy
from plpy import quote_ident

from pglake.backend.columns import array_shapes
from pglake.backend.runtime import postgres
from pglake.backend.runtime.calls import call
from pglake.backend.runtime.roles import run_as
from pglake.backend.sync import shapes
from pglake.backend.sync.shapes import Column, Shape
from pglake.backend.sync.source import PORTABLE
from pglake.backend.tables import options
from pglake.types import SHAPED_ARRAYS


def _type(column: Column) -> str:
    return column["type"] + (f" COLLATE {column['collation']}" if column["collation"] else "")


def _definition(column: Column) -> str:
    """Without NOT NULL or any check, which changes that are still on their way might break."""
    generated = column["generated"] and f" GENERATED ALWAYS AS ({column['generated']}) STORED"
    return f"{quote_ident(column['name'])} {_type(column)}{generated or ''}"


def create(name: str, shape: Shape, flush_interval: str) -> int:
    parts = [_definition(column) for column in shape["columns"]]
    parts += [f"PRIMARY KEY ({shapes.listed(shape['key'])})"] if shape["key"] else []
    chosen = options.clause({"flush_interval": flush_interval})
    sql = f"CREATE TABLE {name} ({', '.join(parts)}) USING iceberg {chosen}"
    run_as(call.user, sql, settings=PORTABLE)
    return int(postgres.value("SELECT $1::regclass::int8", name))


class Alignment:
    """Changes from before the source was altered may still be on their way, and a subscription
    stops at a column that the table lacks. So a column that has gone stays for now, as a leftover.
    """

    def __init__(self, relid: int, leftovers: Iterable[str], *, keeps_values: bool = False) -> None:
        self._relid, self._keeps_values = relid, keeps_values
        self._table = postgres.value("SELECT $1::oid::regclass::text", relid)
        self.leftovers = set(leftovers)
        #: Changes that are on their way, or were applied, do not fit the columns any more.
        self.breaks_stream = False
        #: Changes that came before it did were rounded or cut to a column's old type.
        self.has_retyped = False

    def _alter(self, clause: str) -> None:
        run_as(call.user, f"ALTER TABLE {self._table} {clause}", settings=PORTABLE)

    def _columns(self) -> dict[str, Column]:
        return {column["name"]: column for column in shapes.of_local(self._relid)["columns"]}

    def _rename(self, old: str, new: str) -> None:
        self._alter(f"RENAME {quote_ident(old)} TO {quote_ident(new)}")

    def _drop(self, name: str) -> None:
        self._alter(f"DROP IF EXISTS {quote_ident(name)}")

    def add_leftovers(self, names: Iterable[str]) -> None:
        for name in sorted(set(names) - self._columns().keys()):
            self._alter(f"ADD {quote_ident(name)} text")
            self.leftovers.add(name)
            self.breaks_stream = True

    def allow_dimensions(self, name: str) -> None:
        if name not in (listed := array_shapes.listed(options.read(self._relid))):
            option = plpy.quote_literal(array_shapes.option_of([*listed, name]))
            self._alter(f"SET ({SHAPED_ARRAYS} = {option})")

    def drop_leftovers(self) -> None:
        while self.leftovers:
            self._drop(self.leftovers.pop())

    def _retire(self, gone: list[Column], wanted: list[str]) -> None:
        for name in self.leftovers.intersection(wanted):
            self._drop(name)
            self.leftovers.remove(name)
            self.breaks_stream = True
        for column in sorted(gone, key=lambda column: not column["generated"]):
            name = column["name"]
            self.breaks_stream |= name in wanted
            if self._keeps_values and name in wanted:
                self._rename(name, f"{name[:40]}_{column['version']}")
            elif name in wanted or column["generated"]:
                self._drop(name)
            elif not self._keeps_values:
                self.leftovers.add(name)

    def _follow_names(self, old: Shape, new: Shape) -> None:
        by_number = {column["number"]: column["name"] for column in new["columns"]}
        wanted, present = shapes.names(new["columns"]), self._columns()
        successors = {
            c["name"]: by_number.get(c["number"])
            if old["oid"] == new["oid"]
            else (c["name"] if c["name"] in wanted else None)
            for c in old["columns"]
            if c["name"] in present
        }
        self._retire([c for c in old["columns"] if successors.get(c["name"], "") is None], wanted)
        renamed = {name: now for name, now in successors.items() if now and now != name}
        # In two steps, since columns may have swapped their names.
        for place, name in enumerate(renamed):
            self._rename(name, f"pglake_renamed_{place}")
        for place, now in enumerate(renamed.values()):
            self._rename(f"pglake_renamed_{place}", now)
        self.add_leftovers(renamed.keys() - set(wanted))
        self.breaks_stream |= bool(renamed)

    def _add(self, column: Column, old: Shape, new: Shape) -> None:
        """The source sends no rows for a default. It stays, for the inserts from before it."""
        known = [leaf for id_, leaf in new["leaves"].items() if id_ in old["leaves"]]
        value = known[0]["missing"].get(column["name"]) if known else None
        default = "" if value is None else f" DEFAULT {plpy.quote_literal(value)}"
        self._alter(f"ADD {_definition(column)}{default}")
        is_new = column["number"] not in [each["number"] for each in old["columns"]]
        self.breaks_stream |= not (is_new and known)

    def _retype(self, column: Column) -> None:
        """Without USING where possible, since a wider type then keeps the table's files."""
        name, self.has_retyped = quote_ident(column["name"]), True
        change = f"ALTER {name} TYPE {_type(column)}"
        try:
            self._alter(change)
        except plpy.spiexceptions.DatatypeMismatch:
            self._alter(f"ALTER {name} DROP DEFAULT, {change} USING {name}::text::{column['type']}")
            self.breaks_stream = True

    def follow_columns(self, old: Shape, new: Shape) -> None:
        self._follow_names(old, new)
        present = self._columns()
        for column in new["columns"]:
            local = present.get(column["name"])
            if local and local["generated"] != column["generated"]:
                self._drop(column["name"])
                local = None
            if not local:
                self._add(column, old, new)
            elif _type(local) != _type(column):
                self._retype(column)

    def follow_key(self, key: list[str] | None) -> None:
        if shapes.of_local(self._relid)["key"] == key:
            return
        sql = "SELECT conname FROM pg_constraint WHERE conrelid = $1::oid AND contype = 'p'"
        if constraint := postgres.value(sql, self._relid):
            self._alter(f"DROP CONSTRAINT {quote_ident(constraint)}")
        sql = """SELECT attname FROM pg_attribute
                 WHERE attrelid = $1::oid AND attnum > 0 AND attnotnull AND NOT attisdropped"""
        for column in postgres.rows(sql, self._relid):
            self._alter(f"ALTER {quote_ident(column['attname'])} DROP NOT NULL")
        if key:
            self._alter(f"ADD PRIMARY KEY ({shapes.listed(key)})")
        self.breaks_stream = True

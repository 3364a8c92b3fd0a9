"""The translator on its own, where Postgres cannot step in and hide a refusal or an error.

A query on the heap twins is translated here and run by DuckDB on the Iceberg twins' files.
"""

import json
from urllib.parse import urlparse

import duckdb
from psycopg.sql import SQL, Literal

from pglake import predicates
from pglake.translate.clauses.query import to_sql
from pglake.translate.tree import nodes
from pglake.translate.tree.environment import Reach
from pglake.translate.tree.oids import FIRST_USER_OID, TEXT
from pglake.translate.values.sql import quote
from support.twins import outcome

DATA_ERRORS = (duckdb.DataError, duckdb.InvalidInputException)


class Translator:
    """A `translate.environment.Environment` over `Twins` whose tables no longer change."""

    def __init__(self, twins):
        self.twins, self.heap = twins, twins.heap
        self.duckdb = duckdb.connect(config={"threads": 1})
        self.duckdb.execute("SET TimeZone = 'UTC'")
        self.facts, self._fields, self._digits = {}, {}, {}
        twins.lake.execute("""
            CREATE FUNCTION pg_temp.ask(asked text) RETURNS text LANGUAGE plpython3u AS $$
                from pglake.backend.dispatch import answer
                return answer(asked)[0]
            $$""")
        self.set_time_zone("UTC")
        tables = """SELECT ('heap.' || relname)::regclass::oid, definition,
                           ARRAY(SELECT file FROM pglake.files f WHERE f.relid = t.relid)
                    FROM pglake.tables t JOIN pg_class c ON c.oid = relid"""
        for relid, definition, files in twins.lake.execute(tables).fetchall():
            self._load(relid, definition["fields"], files)

    def _load(self, relid, fields, files):
        self._fields[relid] = fields
        columns = ", ".join(f"c{field['attnum']}" for field in fields)
        paths = [urlparse(file["path"]).path for file in files]
        sql = f"CREATE TABLE r{relid} AS FROM read_parquet(?) files({columns})"
        self.duckdb.execute(sql, [paths])
        for field in fields:
            stats = files[0]["columns"].get(str(field["id"]), {})
            self._digits[relid, field["attnum"]] = stats.get("digits") if len(files) == 1 else None

    def set_time_zone(self, zone):
        for side in (self.heap, self.twins.lake):
            [(self.time_zone,)] = side.execute("SELECT set_config('TimeZone', %s, false)", [zone])

    def ask(self, *question):
        [(answer,)] = self.twins.lake.execute("SELECT pg_temp.ask(%s)", [json.dumps(question)])
        return json.loads(answer)

    def fields(self, entry):
        return self._fields.get(entry.get("relid"))

    def digits(self, entry, attnum):
        return self._digits[entry.relid, attnum]

    def reach(self, entry, attnum):
        return Reach.ORDINARY

    def parameter(self, param):
        return None

    def translate(self, query):
        with self.heap.transaction(force_rollback=True):
            self.heap.execute(f"CREATE FUNCTION analysed() RETURNS void BEGIN ATOMIC {query}; END")
            [(body,)] = self.heap.execute(
                "SELECT prosqlbody FROM pg_proc WHERE proname = 'analysed'"
            )
        return to_sql(next(nodes.walk(nodes.parse(body))), self)

    def sql(self, translation):
        """Every row that a scan's predicate rules out is left out, as if it had its own file."""
        relations = []
        for entry, attnums, predicate, _ in translation.scans:
            test = _predicate_sql(predicate, {f["attnum"]: f for f in self.fields(entry)})
            columns = ", ".join(f"c{attnum}" for attnum in attnums) or "1"
            relations.append(f"(SELECT {columns} FROM r{entry.relid} WHERE {test})")
        return translation.fill(relations)

    def run(self, translation, sql=None):
        """The rows as DuckDB prints them, or None after an error that was announced."""
        relation = self.duckdb.sql(sql or self.sql(translation))
        casts = map(_as_text, relation.columns, relation.types)
        try:
            return relation.project(", ".join(casts)).fetchall()
        except DATA_ERRORS:
            if not translation.fallible:
                raise
            return None

    def printed(self, rows, type_oids):
        """DuckDB's rows as Postgres prints them, taken as those types."""
        if not rows or not type_oids:
            return [()] * len(rows)
        type_oids = [oid if oid < FIRST_USER_OID else TEXT for oid in type_oids]  # enums
        names = self.heap.execute("SELECT format_type(unnest(%s::oid[]), -1)", [type_oids])
        casts = ", ".join(f"x{n}::{name}" for n, (name,) in enumerate(names))
        arrays = SQL(", ").join(
            SQL("{}::text[]").format(Literal(list(column))) for column in zip(*rows, strict=True)
        )
        aliases = ", ".join(f"x{n}" for n in range(len(type_oids)))
        query = f"SELECT {casts} FROM unnest({arrays.as_string(self.heap)}) u({aliases})"
        result = outcome(self.heap, query, ordered=True)
        assert not result.sqlstate, result.message
        return result.rows

    def same_as_heap(self, query, *, ordered=False, may_fail=False):
        """DuckDB gives heap's rows, and fails where heap does. `may_fail` lets it fail alone."""
        translation = self.translate(query)
        expected, rows = outcome(self.heap, query, ordered=ordered), self.run(translation)
        if rows is None:
            assert expected.sqlstate or may_fail, f"DuckDB failed: {query}"
        else:
            assert not expected.sqlstate, (query, expected.message)
            actual = self.printed(rows, [oid for _, oid, _ in expected.columns])
            assert (actual if ordered else sorted(actual, key=repr)) == expected.rows, query
        return rows


def _as_text(name, duckdb_type):
    if duckdb_type.id == "struct":
        parts = f"{name}.months || ' mon ' || {name}.days || ' day ' || {name}.micros // 1000000"
        return f"{parts} || ' s ' || {name}.micros % 1000000 || ' us'"
    if duckdb_type.id == "blob":
        return f"'\\x' || hex({name})"
    if duckdb_type.id == "list":
        escaped = rf"""regexp_replace({_as_text("e", duckdb_type.child)}, '["\\]', '\\\0', 'g')"""
        element = f"""coalesce('"' || {escaped} || '"', 'NULL')"""
        return f"'{{' || array_to_string(list_transform({name}, lambda e: {element}), ',') || '}}'"
    return f"{name}::VARCHAR"


_BOUNDS = {
    "decimal": "replace({}::VARCHAR, '.', '')::HUGEINT",
    "date": "({} - DATE '1970-01-01')",
    "float": "{}::DOUBLE",
    "uuid": "replace({}::VARCHAR, '-', '')",
    "bytea": "lower(hex({}))",
    **dict.fromkeys(("time", "timestamp", "timestamptz"), "epoch_us({})"),
}


def _predicate_sql(predicate, fields):
    if isinstance(predicate, predicates.And | predicates.Or):
        joiner, empty = (
            (" AND ", "true") if type(predicate) is predicates.And else (" OR ", "false")
        )
        return f"({joiner.join(_predicate_sql(term, fields) for term in predicate.terms) or empty})"
    column = _BOUNDS.get(fields[predicate.attnum]["kind"], "{}").format(f"c{predicate.attnum}")

    def bound(value):
        return str(value) if type(value) is int else quote(str(value))

    match predicate:
        case predicates.Compare(_, operator, value):
            return f"{column} {operator} {bound(value)}"
        case predicates.In(_, values):
            return f"{column} IN ({', '.join(map(bound, values))})"
        case predicates.StartsWith(_, prefix):
            return f"starts_with({column}, {quote(prefix)})"
    return f"{column} IS {'NOT ' * isinstance(predicate, predicates.NotNull)}NULL"

"""The SQL that loads one batch of lake.ingest. It runs as the caller.

Each query's result is first described, and for a merge also kept, in a scratch table.
"""

from hashlib import sha256
from typing import Any, NamedTuple

from plpy import quote_ident

from pglake.backend.runtime import postgres
from pglake.backend.tables import catalog
from pglake.backend.writing import pipeline_commands
from pglake.errors import LakeError, SqlState, invalid

MODES = ("append", "replace", "merge")
_COLUMNS = """
SELECT attname, format_type(atttypid, atttypmod) AS type FROM pg_attribute
WHERE attrelid = $1::regclass AND attnum > 0 AND NOT attisdropped ORDER BY attnum
"""


def _listed(names: list[str], prefix: str = "") -> str:
    return ", ".join(prefix + quote_ident(name) for name in names)


def _columns(table: str) -> dict[str, str]:
    found = postgres.read_latest(lambda: postgres.rows(_COLUMNS, table))
    return {column["attname"]: column["type"] for column in found}


def _complete(query: str) -> str:
    command = pipeline_commands.current()
    return command.with_rows(query) if command and pipeline_commands.reads_rows(query) else query


class _Part(NamedTuple):
    """The target or one of its child tables, with the query that feeds it."""

    table: str
    query: str
    stage: str
    root_id: str | None


class BatchLoad(NamedTuple):
    target: int
    id: str
    query: str | None
    mode: str
    key: list[str] | None
    order_by: str | None
    delete_flag: str | None
    root_id: str | None
    children: list[Any]
    add_columns: bool

    @property
    def has_receipt(self) -> bool:
        """A pipeline passes its rows on exactly once by itself."""
        queries = [child.get("query") for child in self.children if isinstance(child, dict)]
        return not any(map(pipeline_commands.reads_rows, [self.query, *queries]))

    def _parts(self) -> list[_Part]:
        key = self.key or []
        root_id = self.root_id or (key[0] if len(key) == 1 else None)
        described = [(self.target, self.query, root_id)]
        for child in self.children:
            if not (
                isinstance(child, dict)
                and child.keys() - {"root_id"} == {"table", "query"}
                and all(isinstance(value, str) for value in child.values())
            ):
                shape = '[{"table": "...", "query": "...", "root_id": "..."}]'
                raise invalid("children is not a list of child tables", hint=f"Write {shape}.")
            described.append((child["table"], child["query"], child.get("root_id", root_id)))
        # Nested calls must not share a name.
        tag = sha256(f"{self.target} {self.id}".encode()).hexdigest()[:8]
        command = pipeline_commands.current()
        schema = command.scratch_schema() if command else "pg_temp"
        return [
            _Part(
                postgres.value("SELECT $1::oid::regclass::text", table),
                _complete((query or "").rstrip("; \t\r\n")),
                f"{schema}.batch_{tag}_{number}",
                root,
            )
            for number, (table, query, root) in enumerate(described)
        ]

    def staging(self) -> list[str]:
        parts, is_merge = self._parts(), self.mode == "merge"
        if self.mode not in MODES:
            raise invalid(f'unknown mode "{self.mode}"', hint=f"The modes are: {', '.join(MODES)}.")
        if is_merge != bool(self.key) or (not is_merge and (self.order_by or self.delete_flag)):
            raise invalid(
                "a merge needs a key, and only a merge takes key, order_by or delete_flag"
            )
        if not all(part.query for part in parts) or None in (self.key or ()):
            raise invalid("a query or a key column is missing")
        if is_merge and len(parts) > 1 and not parts[0].root_id:
            raise invalid("a merge with child tables and a key of several columns needs root_id")
        kind = "UNLOGGED" if pipeline_commands.current() else "TEMP"
        return [
            f"CREATE {kind} TABLE {part.stage} USING heap AS SELECT * FROM (\n{part.query}\n) batch"
            + " WITH NO DATA" * (not is_merge)
            for part in parts
        ]

    def loading(self) -> list[tuple[str, bool]]:
        """Statements, each with whether its row count is the receipt's."""
        parts = self._parts()
        statements, names = [], []
        for part in parts:
            stored, added = self._stored_columns(part, is_root=part is parts[0])
            names.append(stored)
            statements += [f"ALTER TABLE {part.table} {', '.join(added)}"] if added else []
        if self.mode == "merge":
            statements += self._winners(parts[0], has_children=len(parts) > 1)
            for child, columns in zip(parts[1:], names[1:], strict=True):
                statements += self._replace_children(parts[0], child, columns)
            main = self._merge(parts[0], names[0])
        else:
            main, *others = map(self._insert, parts, names)
            statements += others
        ending = [f"DROP TABLE {', '.join(part.stage for part in parts)}"]
        if "flush_interval" in catalog.table(self.target).definition["options"]:
            ending.append(f"SELECT lake_iceberg.flush({self.target})")
        return [(each, each is main) for each in (*statements, main, *ending)]

    def _stored_columns(self, part: _Part, *, is_root: bool) -> tuple[list[str], list[str]]:
        """The query's columns that the table takes, and the clauses that add those it lacks."""
        given, known = _columns(part.stage), _columns(part.table)
        needed = [*(self.key or ()), self.order_by, self.delete_flag] if is_root else []
        needed.append(part.root_id if self.mode == "merge" and self.children else None)
        for name in needed:
            if name is not None and name not in given:
                message = f'the query for {part.table} has no column "{name}"'
                raise LakeError(SqlState.UNDEFINED_COLUMN, message)
        if is_root and self.delete_flag and self.delete_flag not in known:
            del given[self.delete_flag]
        new = [name for name in given if name not in known]
        if new and not self.add_columns:
            raise LakeError(
                SqlState.UNDEFINED_COLUMN,
                f"table {part.table} has no column {_listed(new)}",
                hint="Columns are matched by name. With add_columns => true new ones are added.",
            )
        return list(given), [f"ADD IF NOT EXISTS {quote_ident(name)} {given[name]}" for name in new]

    def _insert(self, part: _Part, columns: list[str]) -> str:
        # One statement, so that the query can read the old rows and readers never wait.
        clear = f"WITH replaced AS (DELETE FROM {part.table}) " * (self.mode == "replace")
        names = _listed(columns)
        source = f"SELECT {names} FROM (\n{part.query}\n) batch"
        return f"{clear}INSERT INTO {part.table} ({names}) {source}"

    def _same_key(self) -> str:
        return " AND ".join(f"t.{name} = s.{name}" for name in map(quote_ident, self.key or ()))

    def _is_newer(self) -> str:
        column = quote_ident(self.order_by or "")
        return f"(t.{column} IS NULL OR s.{column} >= t.{column})" if self.order_by else "true"

    def _is_deleted(self) -> str:
        return f"s.{quote_ident(self.delete_flag)} IS TRUE" if self.delete_flag else "false"

    def _winners(self, root: _Part, *, has_children: bool) -> list[str]:
        """Leaves one row for each key: the greatest, and of equals the last."""
        key = self.key or []
        order = f"{quote_ident(self.order_by)} DESC NULLS LAST, " if self.order_by else ""
        required = ", ".join(f"ALTER {quote_ident(name)} SET NOT NULL" for name in key)
        statements = [
            f"ALTER TABLE {root.stage} {required}",
            f"""DELETE FROM {root.stage} s USING (
                    SELECT ctid AS tid,
                           row_number() OVER (PARTITION BY {_listed(key)} ORDER BY {order}ctid DESC)
                    FROM {root.stage}) ranked
                WHERE s.ctid = ranked.tid AND ranked.row_number > 1""",
            f"ANALYZE {root.stage} ({_listed(key)})",
        ]
        if has_children and self.order_by:
            statements.append(
                f"""DELETE FROM {root.stage} WHERE ({_listed(key)}) IN (
                        SELECT {_listed(key, "s.")} FROM {root.stage} s JOIN {root.table} t
                        ON {self._same_key()} WHERE {self._is_newer()} IS NOT TRUE)"""
            )
        return statements

    def _replace_children(self, root: _Part, child: _Part, columns: list[str]) -> list[str]:
        root_id, reference = quote_ident(root.root_id or ""), quote_ident(child.root_id or "")
        return [
            f"""DELETE FROM {child.table} WHERE {reference} IN (
                    SELECT t.{root_id} FROM {root.stage} s JOIN {root.table} t ON {self._same_key()}
                    UNION SELECT {root_id} FROM {root.stage})""",
            f"""INSERT INTO {child.table} ({_listed(columns)})
                SELECT {_listed(columns)} FROM {child.stage} WHERE {reference} IN (
                    SELECT {root_id} FROM {root.stage} s WHERE NOT {self._is_deleted()})""",
        ]

    def _merge(self, root: _Part, columns: list[str]) -> str:
        changed = [name for name in columns if name not in (self.key or ())]
        assignments = ", ".join(f"{name} = s.{name}" for name in map(quote_ident, changed))
        return f"""
            MERGE INTO {root.table} t USING {root.stage} s ON {self._same_key()}
            WHEN MATCHED AND {self._is_newer()} AND {self._is_deleted()} THEN DELETE
            WHEN MATCHED AND {self._is_newer()} THEN
                {f"UPDATE SET {assignments}" if changed else "DO NOTHING"}
            WHEN NOT MATCHED AND NOT {self._is_deleted()} THEN
                INSERT ({_listed(columns)}) VALUES ({_listed(columns, "s.")})"""

"""Which of a dump's tables become Iceberg tables, and which stay heap tables."""

import re
from collections.abc import Callable, Sequence

from psycopg import Connection, errors
from psycopg.sql import SQL, Identifier

from pglake.cli.programs import SetupError
from pglake.cli.restore.parsing import Name

_PART = r'(?:"(?:[^"]|"")*"|[^".])+'
_TREE = """
SELECT nspname, relname, relkind = 'r' AND amname <> 'heap'
FROM pg_partition_tree(%s::regclass) JOIN pg_class c ON c.oid = relid
JOIN pg_namespace n ON n.oid = relnamespace LEFT JOIN pg_am a ON a.oid = relam
"""
_LOOKUP = """
SELECT nspname, CASE WHEN relkind <> 'p' THEN amname = 'heap' END
FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace LEFT JOIN pg_am a ON a.oid = relam
WHERE c.oid = to_regclass(%s)
"""


class Pattern:
    """`table` or `schema.table`, with quotes and wildcards as in psql."""

    def __init__(self, text: str) -> None:
        if not (parts := re.fullmatch(rf"(?:({_PART})\.)?({_PART})", text)):
            raise SetupError(f"--heap takes table or schema.table, not {text}")
        self.text = text
        self.has_matched = False
        self._parts = [self._regex(part or "*") for part in parts.groups()]

    @staticmethod
    def _regex(part: str) -> str:
        def piece(match: re.Match[str]) -> str:
            if match[1] is not None:
                return re.escape(match[1].replace('""', '"'))
            return {"*": ".*", "?": "."}.get(match[0]) or re.escape(match[0].lower())

        return re.sub(r'(?s)"((?:[^"]|"")*)"|.', piece, part)

    def matches(self, table: Name) -> bool:
        pairs = zip(self._parts, table, strict=True)
        found = all(re.fullmatch(regex, name or "", re.DOTALL) for regex, name in pairs)
        self.has_matched |= found
        return found


def identifier(table: Name) -> Identifier:
    return Identifier(*filter(None, table))


class Placement:
    def __init__(self, db: Connection, heap: Sequence[str], note: Callable[[str], None]) -> None:
        self._db, self._note = db, note
        self.patterns = [Pattern(text) for text in heap]
        self._heap_partitions: set[Name] = set()
        #: Whether each table that the dump has created is a heap table. None if it is partitioned.
        self.created: dict[Name, bool | None] = {}

    def is_heap(self, table: Name) -> bool:
        """For a table that has no rows of its own or does not exist yet: whether it is to be."""
        table, is_heap = self._look_up(table)
        matches = [pattern.matches(table) for pattern in self.patterns]
        return any(matches) or table in self._heap_partitions if is_heap is None else is_heap

    def create(self, table: Name, parent: Name | None, statement: bytes) -> None:
        if parent and self.is_heap(parent):
            self._heap_partitions.add(self._look_up(table)[0])
        if self.is_heap(table):
            self._create_as_heap(statement)
        else:
            try:
                with self._db.transaction():
                    self._db.execute(statement)
            except errors.FeatureNotSupported as refusal:
                self._create_as_heap(statement)
                self._note(f"{table} stays a heap table: {refusal.diag.message_primary}")
        table, self.created[table] = self._look_up(table)

    def attach(self, table: Name, parent: Name, statement: bytes) -> None:
        """pg_dump names a partition's parent only after creating it, but before it has rows."""
        self._db.execute(statement)
        if not self.is_heap(parent):
            return
        for schema, name, is_in_lake in self._db.execute(_TREE, [self._text(table)]):
            self._heap_partitions.add(partition := Name(schema, name))
            if is_in_lake and partition in self.created:
                change = SQL("ALTER TABLE {} SET ACCESS METHOD heap")
                self._db.execute(change.format(identifier(partition)))
                self.created[partition] = True

    def _create_as_heap(self, statement: bytes) -> None:
        with self._db.transaction():
            self._db.execute("SET default_table_access_method = heap")
            self._db.execute(statement)
            self._db.execute("SET default_table_access_method = iceberg")

    def _text(self, table: Name) -> str:
        return identifier(table).as_string(self._db)

    def _look_up(self, table: Name) -> tuple[Name, bool | None]:
        """Its name with the schema, and whether it is stored as a heap table."""
        for schema, is_heap in self._db.execute(_LOOKUP, [self._text(table)]):
            return Name(schema, table.name), is_heap
        ((current,),) = self._db.execute("SELECT current_schema()")
        return Name(table.schema or current, table.name), None

"""DuckDB connections, each kept with the last statement that it parsed and bound. Never results."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import duckdb
from pglake_sidecar.conversation import Conversation
from pglake_sidecar.lru import Lru

_CACHED_BYTES = 8 << 20
_CONNECTION_BYTES = 32 << 10


class _Statement(NamedTuple):
    cursor: duckdb.DuckDBPyConnection
    relation: duckdb.DuckDBPyRelation
    size: int


class Statements:
    def __init__(self, database: duckdb.DuckDBPyConnection) -> None:
        self._database = database
        self._idle: Lru[str, _Statement] = Lru(_CACHED_BYTES, lambda statement: statement.size)

    @contextmanager
    def opened(
        self, sql: str, tables: Mapping[str, Any], talk: Conversation
    ) -> Iterator[duckdb.DuckDBPyRelation]:
        """The statement, on a connection that nobody else uses and that knows these tables."""
        idle = None if tables else self._idle.discard(sql)
        cursor = idle.cursor if idle else self._database.cursor()
        withdraw, is_reusable = talk.on_cancel(cursor.interrupt), False
        try:
            for name, table in tables.items():
                cursor.register(name, table)
            relation = idle.relation if idle else cursor.sql(sql)
            yield relation
            is_reusable = not tables
        finally:
            withdraw()
            if is_reusable:
                self._idle.put(sql, _Statement(cursor, relation, _CONNECTION_BYTES + len(sql)))
            else:
                cursor.close()

"""Loads rows whose arrays may have several dimensions, though their column does not say so.

A table gets the option for such a column when it first refuses one of the column's values.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import groupby

from psycopg import Connection, errors
from psycopg.sql import SQL, Composed, Identifier

from pglake.types import SHAPED_ARRAYS

#: The start of an inner dimension, or the end of stated bounds. Other text may match too.
_SHAPE = re.compile(rb"\{\{|\]=\{")
_HAS_ARRAYS = """
SELECT FROM pg_class c JOIN pg_am a ON a.oid = relam JOIN pg_attribute ON attrelid = c.oid
JOIN pg_type t ON t.oid = atttypid
WHERE c.oid = to_regclass(%s) AND amname <> 'heap' AND typcategory IN ('A', 'C')
"""
_LISTED = """
SELECT concat_ws(', ', nullif(option_value, ''), quote_ident(%s))
FROM pg_class LEFT JOIN pg_options_to_table(reloptions) ON option_name = %s WHERE oid = %s::regclass
"""


def _has_arrays(db: Connection, table: Identifier) -> bool:
    return db.execute(_HAS_ARRAYS, [table.as_string(db)]).rowcount > 0


def _making_room(db: Connection, table: Identifier, load: Callable[[], int]) -> int:
    tried: set[str | None] = {None}
    while True:
        try:
            with db.transaction():
                return load()
        except errors.ArraySubscriptError as error:
            if (column := error.diag.column_name) in tried:
                raise
        tried.add(column)
        ((listed,),) = db.execute(_LISTED, [column, SHAPED_ARRAYS, table.as_string(db)])
        change = SQL("ALTER TABLE {} SET ({} = {})")
        db.execute(change.format(table, Identifier(SHAPED_ARRAYS), listed))


def insert_rows(db: Connection, table: Identifier, statement: bytes) -> int:
    def insert() -> int:
        return db.execute(statement).rowcount

    is_doubtful = _SHAPE.search(statement) and _has_arrays(db, table)
    return _making_room(db, table, insert) if is_doubtful else insert()


def copy_blocks(db: Connection, statement: bytes | Composed, blocks: Iterable[bytes]) -> int:
    cursor = db.cursor()
    with cursor.copy(statement) as copy:
        for block in blocks:
            copy.write(block)
    return cursor.rowcount


def _whole_lines(blocks: Iterable[bytes]) -> Iterator[bytes]:
    rest = bytearray()
    for block in blocks:
        lines, newline, after = block.rpartition(b"\n")
        if newline:
            yield b"".join((rest, lines, newline))
            rest.clear()
        rest += after
    yield bytes(rest)


def copy_text(
    db: Connection, table: Identifier, statement: bytes | Composed, blocks: Iterable[bytes]
) -> int:
    """For COPY's text format, in which each line is a row."""
    if not _has_arrays(db, table):
        return copy_blocks(db, statement, blocks)
    rows = 0
    with db.transaction():
        for is_doubtful, run in groupby(_whole_lines(blocks), lambda b: bool(_SHAPE.search(b))):
            if is_doubtful:
                loads = (partial(copy_blocks, db, statement, [block]) for block in run)
                rows += sum(_making_room(db, table, load) for load in loads)
            else:
                rows += copy_blocks(db, statement, run)
    return rows

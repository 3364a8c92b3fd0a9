"""Compares a table with its source while both are being written, and blocks neither.

The sides are read in turn, and the subscription catches up after each read of the source. A version
of a row that one side has in two successive reads must be in the other side's read between them.
"""

import time
from typing import NamedTuple

from pglake.backend.runtime import postgres
from pglake.backend.runtime.calls import call
from pglake.backend.runtime.roles import run_as
from pglake.backend.sync import failures, shapes
from pglake.backend.sync.obstacles import obstacle
from pglake.backend.sync.shapes import Shape
from pglake.backend.sync.source import PORTABLE, Source
from pglake.backend.sync.subscriptions import Subscription

_PATIENCE_SECONDS = 60
_HASHES = "pg_temp.pglake_hashes"
_FETCH = f"""
WITH added AS (INSERT INTO {_HASHES}
               SELECT {{}}, split_part(line, ' ', 1)::int8, split_part(line, ' ', 2)
               FROM pglake.query_source($1, $2::int, $3::int) line RETURNING 1)
SELECT count(*) FROM added
"""


class Difference(NamedTuple):
    source_rows: int
    #: A row whose values differ counts as one of each.
    missing: int
    extra: int
    #: Rows that the source changed meanwhile, of which nothing is known.
    changing: int


def _hash(columns: list[str]) -> str:
    digest = f"sha256(convert_to(ROW({shapes.listed(columns)})::text, 'UTF8'))"
    return f"('x' || encode(substr({digest}, 1, 8), 'hex'))::bit(64)::int8"


def _read(number: int, columns: str = "hash") -> str:
    return f"SELECT {columns} FROM {_HASHES} WHERE read = {number}"


def _steady(first: int, second: int) -> str:
    reads = (_read(number, "hash, version") for number in (first, second))
    return f"SELECT hash FROM ({' INTERSECT ALL '.join(reads)}) steady"


def _surplus(rows: str, others: str) -> int:
    sql = f"SELECT count(*) FROM (({rows}) EXCEPT ALL ({others})) surplus"
    return int(postgres.execute(sql)[0]["count"])


class Comparison:
    def __init__(self, source: Source, subscription: Subscription, shape: Shape) -> None:
        self._source, self._subscription, self._shape = source, subscription, shape

    def _rows(self, condition: str) -> str:
        only = "" if self._shape["is_partitioned"] else "ONLY"
        return f"FROM {only} {shapes.name_of(self._shape)} WHERE {condition}"

    def source_has_rows(self, condition: str) -> bool:
        return bool(self._source.value(f"SELECT true {self._rows(condition)} LIMIT 1"))

    def _catch_up(self) -> None:
        mark, seen, deadline = self._source.mark(), set(), 0.0
        while not self._subscription.has_applied(mark):
            if (progress := tuple(self._subscription.progress().values())) not in seen:
                seen.add(progress)
                deadline = time.monotonic() + _PATIENCE_SECONDS
            failure = failures.of_apply(self._subscription)
            if time.monotonic() > deadline or (failure and not failures.may_pass(failure.sqlstate)):
                raise obstacle("the sync is not catching up with its source", "See lake.syncs.")
            postgres.rows("SELECT pg_sleep(0.02)")

    def _read_both(self, number: int, columns: list[str], condition: str, by_version: bool) -> int:
        """The source as read `number`, and this side as the next. Returns the source's count."""
        rows, hashed, count = self._rows(condition), _hash(columns), 0
        theirs, ours = ("xmin", "ctid::text") if by_version else ("''", "''")
        self._source.value(f"BEGIN; DECLARE r CURSOR FOR SELECT {hashed} || ' ' || {theirs} {rows}")
        while fetched := self._source.feed(_FETCH.format(number), "FETCH 100000 FROM r"):
            count += fetched
        self._source.value("COMMIT")
        self._catch_up()
        sql = f"INSERT INTO {_HASHES} SELECT {number + 1}, {hashed}, {ours} {rows}"
        run_as(call.user, sql, settings=PORTABLE)
        return count

    def run(self, condition: str = "true", *, only_keys: bool = False) -> Difference:
        """A key outlasts its row's updates, so fewer keys than rows are changing."""
        key = self._shape["key"] if only_keys else None
        reading = key or shapes.names(self._shape["columns"]), condition, not key
        columns = 'read smallint, hash int8, version text COLLATE "C"'
        postgres.execute(f"CREATE TABLE {_HASHES} ({columns}) USING heap")
        count = self._read_both(1, *reading)
        found = Difference(count, 0, 0, 0)
        if (unmatched := _surplus(_read(1), _read(2))) or _surplus(_read(2), _read(1)):
            self._read_both(3, *reading)
            missing, extra = _surplus(_steady(1, 3), _read(2)), _surplus(_steady(2, 4), _read(3))
            found = Difference(count, missing, extra, unmatched - missing)
        postgres.execute(f"DROP TABLE {_HASHES}")
        return found

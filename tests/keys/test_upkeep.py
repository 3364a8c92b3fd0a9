"""Compaction, VACUUM and index builds, while others write."""

import pytest
from support.files import row_counts
from support.indexes import BY_INDEX, index_faults
from support.queries import column, rows
from support.readers import assert_readers_agree
from support.waiting import blocked

TABLE = "CREATE TABLE t (id int PRIMARY KEY, part int, note text); CREATE INDEX ON t (note)"
FILL = "INSERT INTO t SELECT n, n % 3, md5(n::text) FROM generate_series({}, {}) n"
CONDITIONS = ["id > 0", "note > '8'"]
ENTRIES = """SELECT count(*) FROM generate_series(1, pg_relation_size('t_pkey') / 8192 - 1) page,
                 bt_page_stats('t_pkey', page), bt_page_items('t_pkey', page)
             WHERE type = 'l' AND (itemoffset > 1 OR btpo_next = 0)"""


@pytest.fixture(autouse=True)
def table(twins, lake):
    twins.same_as_heap(TABLE)
    for first in (1, 1001, 2001):
        twins.same_as_heap(FILL.format(first, first + 999))
    yield
    twins.same_as_heap("TABLE t")
    assert list(index_faults(lake, "t", CONDITIONS)) == []


@pytest.fixture
def other(connect):
    return connect(options="-c search_path=iceberg,public")


@pytest.mark.parametrize(
    "options",
    ["format_version = 2", "format_version = 3, partition_by = 'part', sort_by = 'note'"],
    ids=["plain", "clustered"],
)
def test_compaction_carries_over_the_changes_made_meanwhile(twins, lake, other, options):
    index = "SELECT pg_relation_filenode('t_pkey'), pg_relation_size('t_pkey')"
    lake.execute(f"ALTER TABLE t SET ({options})")
    twins.same_as_heap(FILL.format(3001, 3010))
    twins.same_as_heap("DELETE FROM t WHERE id % 100 = 0")
    twins.same_as_heap("BEGIN")
    lake.execute("SELECT pglake.lock_for_removal('t'::regclass)")
    with blocked(twins.heap, other, "VACUUM FULL t") as vacuum:
        # A few rows of one file, so many of the next that it is rewritten, and all of the last.
        twins.same_as_heap("DELETE FROM t WHERE id IN (7, 8) OR id BETWEEN 1100 AND 1700")
        twins.same_as_heap("DELETE FROM t WHERE id > 3000")
        twins.same_as_heap("UPDATE t SET note = 'changed' WHERE id IN (9, 1009)")
        twins.same_as_heap("COMMIT")
        vacuum.result()
    assert row_counts(lake, "t", "POSITION_DELETES")
    assert_readers_agree(lake, "t", spark=False)
    twins.same_as_heap("TABLE t")
    assert list(index_faults(lake, "t", CONDITIONS)) == []

    before = rows(lake, index), rows(lake, "SELECT id, ctid FROM t ORDER BY id")
    lake.execute("VACUUM FULL t")
    assert not row_counts(lake, "t", "POSITION_DELETES")
    assert (rows(lake, index), rows(lake, "SELECT id, ctid FROM t ORDER BY id")) == before


def test_a_writer_and_a_reader_outlast_a_compaction(twins, lake, other, connect):
    reader = connect(options="-c search_path=iceberg")
    reader.execute(f"{BY_INDEX}; BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
    twins.same_as_heap("DELETE FROM t WHERE id = 1")
    lake.execute("ALTER TABLE t SET (flush_interval = '1h', sort_by = 'note')")
    twins.same_as_heap("DELETE FROM t WHERE id = 2; UPDATE t SET note = '9' WHERE id = 3")
    twins.same_as_heap("BEGIN; DELETE FROM t WHERE id = 4; UPDATE t SET note = '9' WHERE id > 2500")
    other.execute("VACUUM FULL t")
    assert len(row_counts(other, "t")) == 1
    twins.same_as_heap("COMMIT")
    other.execute("SELECT lake_iceberg.flush('t')")
    other.execute("VACUUM FULL t")
    assert column(reader, "SELECT id FROM t WHERE id < 5 AND note = md5(id::text)") == [1, 2, 3, 4]
    reader.close()


@pytest.mark.parametrize("interval", ["RESET (flush_interval)", "SET (flush_interval = '1h')"])
def test_vacuum_removes_dead_entries_and_tombstones(twins, lake, interval):
    lake.execute(f"CREATE EXTENSION pageinspect SCHEMA public; ALTER TABLE t {interval}")
    twins.same_as_heap("DELETE FROM t WHERE id % 2 = 0; UPDATE t SET part = 5 WHERE id < 500")
    twins.same_as_heap(f"BEGIN; {FILL.format(5000, 7000)}; ROLLBACK")
    twins.same_as_heap("BEGIN; INSERT INTO t VALUES (0); DELETE FROM t WHERE id = 1; ROLLBACK")
    lake.execute("SELECT lake_iceberg.flush('t')")
    assert column(lake, ENTRIES) > [3000]
    lake.execute("VACUUM t")
    assert column(lake, ENTRIES) == [1500]
    assert column(lake, "SELECT count(*) FROM pglake.row_changes") == [0]


@pytest.mark.parametrize("interval", ["RESET (flush_interval)", "SET (flush_interval = '1h')"])
def test_concurrent_builds_take_in_what_is_written_meanwhile(twins, lake, other, interval):
    twins.same_as_heap("ALTER TABLE t DROP CONSTRAINT t_pkey; DROP INDEX t_note_idx")
    lake.execute(f"ALTER TABLE t {interval}")
    for step, build in enumerate(
        [
            "CREATE UNIQUE INDEX CONCURRENTLY t_id ON t (id)",
            "CREATE INDEX CONCURRENTLY ON t (note)",
            "REINDEX TABLE CONCURRENTLY t",
        ]
    ):
        twins.same_as_heap(f"UPDATE t SET note = '9' WHERE id = {step + 20}")
        twins.same_as_heap(f"BEGIN; DELETE FROM t WHERE id = {step + 1}")
        with blocked(twins.heap, other, build) as built:
            twins.same_as_heap(FILL.format(4000 + 1000 * step, 4600 + 1000 * step))
            twins.same_as_heap(f"UPDATE t SET note = '99' WHERE id = {step + 10}; COMMIT")
            built.result()
        assert list(index_faults(lake, "t", CONDITIONS[: step + 1])) == []
    twins.heap.execute("CREATE UNIQUE INDEX t_id ON t (id)")
    twins.same_error("INSERT INTO t VALUES (4001)")
    twins.same_error("CREATE UNIQUE INDEX CONCURRENTLY ON t (part)")
    twins.same_as_heap("DROP INDEX CONCURRENTLY t_part_idx")

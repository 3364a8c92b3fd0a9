"""Copies in DuckDB's own storage: when they are built, and that they never change an answer."""

import os
import random

import numpy as np
import pytest
from support.lake_files import LakeFiles, field, state

from pglake_sidecar.metadata.file_sets import FileSet
from pglake_sidecar.native import layout, native_build

NUMBER = [field(1, "long")]


@pytest.fixture
def lake(tmp_path):
    return LakeFiles(tmp_path)


def heat(lake, table, reads=3):
    for _ in range(reads):
        lake.rows("SELECT count(*) FROM {}", table)
    lake.settle()


def tiers(lake, table):
    sql = lake.sql_for(table)
    return sql.count("stored_rows"), sql.count("read_parquet")


def copies(lake):
    return sorted((lake.folder / "native").glob("*.duckdb"))


@pytest.fixture
def table(lake):
    table = state(NUMBER, [lake.data_file(NUMBER, np.arange(300_000))])
    heat(lake, table)
    return table


def test_one_read_builds_nothing(lake):
    heat(lake, state(NUMBER, [lake.data_file(NUMBER, [1])]), reads=1)
    assert copies(lake) == []


def test_wide_rows_get_smaller_row_groups(lake, monkeypatch):
    file = lake.data_file(NUMBER, np.arange(10_000))
    monkeypatch.setattr(layout, "_MOST_GROUP_BYTES", file["size"] // 2)
    heat(lake, table := state(NUMBER, [file]))
    assert tiers(lake, table) == (1, 0)
    assert lake.rows("SELECT c1 FROM {}", table) == [(n,) for n in range(10_000)]
    (copy,) = lake.services.native.copies_of(table.copy_key)
    groups = f"SELECT count(DISTINCT row_group_id) FROM pragma_storage_info('{copy.table}')"
    assert lake.services.engine.database.sql(groups).fetchall() == [(3,)]


def test_a_small_write_keeps_the_large_copy(lake, table):
    (large,) = copies(lake)
    for number in range(3):
        table = state(NUMBER, table.files.changed([lake.data_file(NUMBER, [number])], []))
        assert tiers(lake, table) == (1 + (number > 0), 1)
        heat(lake, table)
        assert tiers(lake, table) == (2, 0)
    assert copies(lake)[0] == large
    assert len(copies(lake)) == 2


def test_deletes_are_filtered_and_later_left_out(lake, table):
    delete = lake.delete_file(table.files.data[0], range(100))
    after = state(NUMBER, table.files.changed([delete], []))
    assert tiers(lake, after) == (1, 0)
    assert "NOT IN" in lake.sql_for(after)
    heat(lake, after, reads=12)
    assert "NOT IN" not in lake.sql_for(after)
    assert lake.rows("SELECT min(c1), min(row_id) FROM {}", after) == [(100, 100)]
    assert lake.rows("SELECT min(c1) FROM {}", table) == [(0,)]


def test_a_new_column_leads_to_a_new_copy(lake, table):
    wider = state([*NUMBER, field(2, "string")], table.files)
    assert tiers(lake, wider) == (0, 1)
    heat(lake, wider)
    assert tiers(lake, wider) == tiers(lake, table) == (1, 0)
    assert len(copies(lake)) == 1


def test_a_copy_survives_a_restart(lake, table):
    lake.restart()
    assert tiers(lake, table) == (1, 0)


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize("damage", ["remove", "truncate", "rot"])
def test_damage_costs_time_only(lake, table, damage, restart):
    (path,) = copies(lake)
    status = path.stat()
    if damage == "remove":
        path.unlink()
    elif damage == "truncate":
        os.truncate(path, 20_000)
    else:
        with path.open("r+b") as file:
            file.seek(20_000)
            file.write(random.Random(0).randbytes(status.st_size - 20_000))
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    if restart:
        lake.restart()
    assert lake.rows("SELECT sum(c1) FROM {}", table) == [(sum(range(300_000)),)]
    assert copies(lake) == []


def test_a_copy_goes_when_its_file_is_deleted(lake, table):
    heat(lake, table)
    lake.services.native.forget([table.files.data[0]["path"]])
    assert copies(lake) == []
    links = [os.path.realpath(entry) for entry in os.scandir("/proc/self/fd")]
    assert not [link for link in links if link.startswith(str(lake.folder))]


def test_a_file_that_comes_back_with_other_row_ids_is_not_read_from_the_copy(lake, table):
    moved = state(NUMBER, [table.files.data[0] | {"first_row": 1_000_000}])
    assert lake.rows("SELECT min(row_id), count(*) FROM {}", moved) == [(1_000_000, 300_000)]


def test_copies_keep_to_the_size_limit(lake, table):
    lake.configure(cache_mb=0)
    assert copies(lake) == []
    heat(lake, table)
    assert copies(lake) == []


def test_a_copy_in_use_outlives_its_eviction(lake, table):
    with lake.services.engine.batches(lake.query("FROM {}", table), lake.backend.work) as reader:
        lake.configure(cache_mb=0)
        assert reader.read_all()["c1"].to_pylist() == list(range(300_000))
    assert copies(lake) == []


@pytest.mark.parametrize("seed", range(3))
def test_every_version_of_a_random_history_reads_right(lake, seed):
    rng, files, live, history = random.Random(seed), FileSet(), {}, []
    for step in range(24):
        action = (
            rng.choice(["insert", "insert", "delete", "delete", "compact"]) if live else "insert"
        )
        if action == "delete":
            file = rng.choice(files.data)
            rows = live[file["path"]]
            for position in rng.sample(list(rows), rng.randint(0, len(rows) // 2)):
                del rows[position]
            gone = set(range(file["rows"])) - set(rows)
            earlier = [f["path"] for f in files.deletes.get(file["path"], [])]
            files = files.changed([lake.delete_file(file, gone)] if gone else [], earlier)
        else:
            removed = rng.sample(list(live), min(2, len(live))) if action == "compact" else []
            values = [value for path in removed for value in live.pop(path).values()]
            values = values or [rng.randrange(1000) for _ in range(20)]
            file = lake.data_file(NUMBER, values)
            live[file["path"]] = dict(enumerate(values))
            files = files.changed([file], removed)
        expected = [(v, f["first_row"] + p) for f in files.data for p, v in live[f["path"]].items()]
        history.append((state(NUMBER, files), expected))
        if step % 6 == 3:
            heat(lake, history[-1][0], reads=12)
            assert tiers(lake, history[-1][0])[1] == 0
        for version, rows in [rng.choice(history), history[-1]]:
            assert lake.rows("FROM {} ORDER BY row_id", version) == rows


def test_a_starved_build_is_repeated_at_full_priority(lake, monkeypatch):
    run, priorities = native_build._run, []

    def run_on_a_busy_machine(script, drafts, memory_limit, is_nice):
        priorities.append(is_nice)
        if is_nice:
            raise native_build.Starved
        run(script, drafts, memory_limit, is_nice)

    monkeypatch.setattr(native_build, "_run", run_on_a_busy_machine)
    heat(lake, state(NUMBER, [lake.data_file(NUMBER, [1])]))
    assert priorities == [True, False]
    assert len(copies(lake)) == 1


def test_columns_that_have_changed_places_are_not_mixed_up(lake):
    first, second = field(1, "long"), field(2, "long")
    table = state([first, second], [lake.data_file([first, second], [1], [2])])
    heat(lake, table)
    swapped = state([second | {"attnum": 1}, first | {"attnum": 2}], table.files)
    assert lake.rows("SELECT c1, c2 FROM {}", swapped) == [(2, 1)]

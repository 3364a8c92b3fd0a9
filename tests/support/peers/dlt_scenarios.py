"""Loads through dlt's Postgres destination. Runs in dlt's environment: SCRIPT URL SCENARIO..."""

import datetime
import shutil
import sys
from decimal import Decimal

import dlt
from dlt.pipeline.exceptions import PipelineStepFailed

URL = sys.argv[1]


def pipeline(name, folder="pipelines", **options):
    destination = dlt.destinations.postgres(URL, **options)
    return dlt.pipeline(name, destination=destination, dataset_name=name, pipelines_dir=folder)


def query(pipe, statement):
    with pipe.sql_client() as client:
        return [tuple(row) for row in client.execute_sql(statement) or ()]


def fails(action):
    try:
        action()
    except PipelineStepFailed as error:
        return str(error)
    raise AssertionError("the load did not fail")


def every_type():
    values = {
        "text": "é'\"\\\n",
        "double": 0.1,
        "bool": True,
        "timestamp": datetime.datetime(2024, 2, 29, 1, 2, 3, 4, datetime.UTC),
        "bigint": -(2**63),
        "binary": b"bytes",
        "json": {"a": [1, None]},
        "decimal": Decimal("12345678901234567890.123456789"),
        "wei": Decimal(2**255),
        "date": datetime.date(1969, 12, 31),
        "time": datetime.time(23, 59, 59, 999999),
    }
    columns = {f"c_{kind}": {"data_type": kind} for kind in values}
    pipe = pipeline("types")
    for file_format in ("insert_values", "csv"):
        row = dict(zip(columns, values.values(), strict=True))
        pipe.run([row], table_name=file_format, columns=columns, loader_file_format=file_format)
        (loaded,) = query(pipe, f"SELECT {', '.join(columns)} FROM {file_format}")
        loaded = [bytes(value) if isinstance(value, memoryview) else value for value in loaded]
        assert loaded == list(values.values()), loaded


def append_and_replace():
    pipe = pipeline("bulk")
    pipe.run([{"n": n} for n in range(100_000)], table_name="t", loader_file_format="csv")
    assert query(pipe, "SELECT count(*), sum(n) FROM t") == [(100_000, 4_999_950_000)]
    for n, strategy in enumerate(
        ("truncate-and-insert", "insert-from-staging", "staging-optimized")
    ):
        dlt.config["destination.replace_strategy"] = strategy
        pipe = pipeline("bulk")
        pipe.run([{"n": n}], table_name="t", write_disposition="replace")
        assert query(pipe, "SELECT n FROM t") == [(n,)]


def merge_with_children_and_new_columns():
    for strategy in ("delete-insert", "upsert"):
        pipe = pipeline(f"merge_{strategy.replace('-', '_')}")
        how = {"disposition": "merge", "strategy": strategy}
        hints = {"table_name": "t", "primary_key": "id", "write_disposition": how}
        pipe.run([{"id": 1, "items": [1, 2]}, {"id": 2, "items": [3]}], **hints)
        pipe.run([{"id": 1, "items": [4], "added": "x"}, {"id": 3, "items": [5]}], **hints)
        assert query(
            pipe,
            """SELECT id, added, value FROM t FULL JOIN t__items ON _dlt_root_id = t._dlt_id
               ORDER BY id""",
        ) == [(1, "x", 4), (2, None, 3), (3, None, 5)]
        assert "id" in fails(lambda: pipe.run([{"id": None, "added": "y"}], **hints))  # noqa: B023
        assert query(pipe, "SELECT count(*) FROM t") == [(3,)]


def replay_and_state():
    @dlt.resource(name="t", primary_key="id", write_disposition="merge")
    def numbers(last, seen=dlt.sources.incremental("id")):  # noqa: B008
        yield [{"id": n} for n in range(last)]

    # Its own unique keys would refuse the same package, as they do on heap.
    pipe = pipeline("replay", create_indexes=False)
    pipe.extract(numbers(3))
    pipe.normalize()
    shutil.copytree("pipelines/replay", "again/replay")
    pipe.load()
    pipeline("replay", "again", create_indexes=False).load()
    assert query(pipe, "SELECT id FROM t ORDER BY id") == [(0,), (1,), (2,)]

    fresh = pipeline("replay", "fresh")
    fresh.run(numbers(5))
    assert fresh.last_trace.last_normalize_info.row_counts["t"] == 2
    assert query(pipe, "SELECT count(*) FROM t") == [(5,)]


def odd_names():
    pipe = pipeline("odd")
    row = {"Order Date!": 1, "a": {"b__c": 2}, "select": 3, "x" * 80: 4, "1st": [{"é": 5}]}
    pipe.run([row], table_name="My-Table__v2")
    (table, child) = sorted(pipe.default_schema.data_table_names())
    assert query(pipe, f'SELECT order_datex, a__b__c, "select" FROM "{table}"') == [(1, 2, 3)]
    assert query(pipe, f'SELECT count(*) FROM "{child}"') == [(1,)]


def failure_in_mid_load():
    pipe = pipeline("failing")
    hints = {"table_name": "t", "primary_key": "id", "write_disposition": "merge"}
    pipe.run([{"id": 1, "items": [1]}], **hints)
    # The merge has deleted from both tables, and filled the first, by the time that this stops it.
    query(pipe, "ALTER TABLE t__items ADD CHECK (value < 10)")
    assert "check constraint" in fails(
        lambda: pipe.run([{"id": 1, "items": [10], "v": 1}], **hints)
    )
    assert query(pipe, "SELECT id, v, value FROM t, t__items") == [(1, None, 1)]


if __name__ == "__main__":
    for scenario in sys.argv[2:]:
        globals()[scenario]()

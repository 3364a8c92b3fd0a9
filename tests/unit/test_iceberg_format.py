"""The format's building blocks, against the specification's examples and pyiceberg."""

import gzip
import uuid
from datetime import date, datetime, time
from decimal import Decimal

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pyiceberg import transforms as judge
from pyiceberg import types as judge_types
from pyiceberg.conversions import to_bytes
from pyiceberg.table.metadata import TableMetadataUtil

from pglake.errors import LakeError
from pglake.iceberg import columns, metadata, snapshots, transforms, values
from pglake.iceberg.updates import apply_updates

seeded = settings(derandomize=True, max_examples=40, deadline=None, database=None)
NOON = datetime(2017, 11, 16, 22, 31, 8)


@pytest.mark.parametrize(
    ("type_", "column", "expected"),
    [
        ("int", pa.array([34], pa.int32()), 2017239379),
        ("long", pa.array([34]), 2017239379),
        ("decimal(9, 2)", pa.array([Decimal("14.20")]), -500754589),
        ("date", pa.array([date(2017, 11, 16)]), -653330422),
        ("time", pa.array([time(22, 31, 8)]), -662762989),
        ("timestamp", pa.array([NOON]), -2047944441),
        ("timestamptz", pa.array([NOON], pa.timestamp("us", "UTC")), -2047944441),
        ("string", pa.array(["iceberg"]), 1210000089),
        (
            "uuid",
            pa.array([uuid.UUID("f79c3e09-677c-4bbd-a479-3f349cb785e7").bytes], pa.uuid()),
            1488055340,
        ),
        ("binary", pa.array([bytes([0, 1, 2, 3])]), -188683207),
    ],
)
def test_hashes_are_the_specifications(type_, column, expected):
    assert transforms.hash_value(type_, columns.bounds_of(column)[0]) == expected
    bucket = columns.apply("bucket[2147483647]", type_, column)
    assert bucket.to_pylist() == [expected & 0x7FFFFFFF]


TIMES = ["year", "month", "day", "bucket[7]"]
CUTS = ["identity", "truncate[3]", "bucket[7]"]
CASES = {
    "int": (judge_types.IntegerType(), pa.int32(), st.integers(-(2**31) + 3, 2**31 - 1), CUTS),
    "long": (judge_types.LongType(), pa.int64(), st.integers(-(2**63) + 3, 2**63 - 1), CUTS),
    "string": (judge_types.StringType(), pa.string(), st.text(), CUTS),
    "binary": (judge_types.BinaryType(), pa.binary(), st.binary(), CUTS),
    "date": (judge_types.DateType(), pa.date32(), st.integers(-719_000, 2_900_000), TIMES),
    "timestamp": (
        judge_types.TimestampType(),
        pa.timestamp("us"),
        st.integers(-6 * 10**16, 25 * 10**16),
        [*TIMES, "hour"],
    ),
    "decimal(20, 2)": (
        judge_types.DecimalType(20, 2),
        pa.decimal128(20, 2),
        st.decimals(-(10**17), 10**17, places=2),
        CUTS,
    ),
}


@pytest.mark.parametrize("type_", CASES)
@seeded
@given(data=st.data())
def test_transforms_and_bounds_agree_with_pyiceberg(type_, data):
    their_type, arrow_type, strategy, names = CASES[type_]
    inputs = data.draw(st.lists(st.none() | strategy, min_size=1, max_size=5))
    column = pa.array(inputs, arrow_type)
    bounds = columns.bounds_of(column)
    for name in names:
        results = list(map(judge.parse_transform(name).transform(their_type), inputs))
        keeps_type = name in ("identity", "truncate[3]")
        expected = columns.bounds_of(pa.array(results, arrow_type if keeps_type else pa.int64()))
        assert [transforms.apply(name, type_, bound) for bound in bounds] == expected
        assert columns.bounds_of(columns.apply(name, type_, column)) == expected
    for value, bound in zip(inputs, bounds, strict=True):
        if value is not None:
            assert values.from_bytes(type_, to_bytes(their_type, value)) == bound
            assert values.from_bytes(type_, values.to_bytes(type_, bound)) == bound


@seeded
@given(st.text("a\x7f\ud7ff\uffff\U0010ffff", max_size=5), st.lists(st.sampled_from([0, 254, 255])))
def test_shortened_bounds_still_hold(text, octets):
    for type_, value in (("string", text), ("binary", bytes(octets).hex())):
        lower, upper = values.shorten_lower(type_, value, 2), values.shorten_upper(type_, value, 2)
        assert values.to_bytes(type_, lower) <= values.to_bytes(type_, value)
        assert upper is None or values.to_bytes(type_, upper) >= values.to_bytes(type_, value)


def schema(*names):
    fields = [
        {"id": i, "name": n, "type": "int", "required": False} for i, n in enumerate(names, 1)
    ]
    return [
        {"action": "add-schema", "schema": {"type": "struct", "schema-id": 9, "fields": fields}},
        {"action": "set-current-schema", "schema-id": -1},
    ]


def commit(base, snapshot_id):
    snapshot = snapshots.begin_snapshot(base) | {"snapshot-id": snapshot_id, "manifest-list": "m"}
    snapshot["timestamp-ms"] = 1000 * snapshot_id
    add = {"action": "add-snapshot", "snapshot": snapshot}
    return apply_updates(base, [add, snapshots.move_main(base, snapshot_id)])


@pytest.fixture
def created():
    updates = [
        {"action": "assign-uuid", "uuid": str(uuid.uuid4())},
        {"action": "set-location", "location": "file:///t/"},
        *schema("a"),
        {"action": "add-spec", "spec": {"fields": []}},
        {"action": "set-default-spec", "spec-id": -1},
        {"action": "add-sort-order", "sort-order": {"fields": []}},
        {"action": "set-default-sort-order", "sort-order-id": -1},
    ]
    return apply_updates(None, updates, [{"type": "assert-create"}])


def test_updates_reuse_ids_and_leave_the_base_alone(created):
    before = metadata.serialize(created)
    wider = apply_updates(commit(created, 1), schema("a", "b"))
    assert (wider["current-schema-id"], wider["last-column-id"]) == (1, 2)
    assert apply_updates(wider, schema("a"))["current-schema-id"] == 0
    assert metadata.serialize(created) == before
    assert TableMetadataUtil.parse_raw(metadata.serialize(wider).decode()).current_snapshot_id == 1
    assert metadata.parse(gzip.compress(before), "x") == created


@pytest.mark.parametrize(
    ("updates", "requirements", "sqlstate"),
    [
        ([], [{"type": "assert-create"}], "40001"),
        ([], [{"type": "assert-ref-snapshot-id", "ref": "main", "snapshot-id": None}], "40001"),
        ([], [{"type": "assert-current-schema-id", "current-schema-id": 3}], "40001"),
        ([], [{"type": "assert-nothing"}], "22023"),
        ([{"action": "explode"}], [], "22023"),
        ([{"action": "add-snapshot"}], [], "22023"),
        ([{"action": "set-statistics", "statistics": {"snapshot-id": 1}}], [], "22023"),
        ([{"action": "set-properties", "updates": {"a": 1}}], [], "22023"),
        ([{"action": "set-current-schema", "schema-id": 7}], [], "42704"),
        ([{"action": "remove-schemas", "schema-ids": [0]}], [], "22023"),
        ([{"action": "upgrade-format-version", "format-version": 4}], [], "0A000"),
    ],
)
def test_refused_updates(created, updates, requirements, sqlstate):
    with pytest.raises(LakeError) as error:
        apply_updates(commit(created, 1), updates, requirements)
    assert error.value.sqlstate == sqlstate


def test_a_snapshot_ages_from_when_it_was_replaced(created):
    table = commit(commit(commit(commit(created, 1), 2), 3), 9)
    tag = {"action": "set-snapshot-ref", "ref-name": "t", "type": "tag", "snapshot-id": 1}
    table = apply_updates(table, [tag])
    assert [s["snapshot-id"] for s in snapshots.expired(table, 8000)] == [2]
    table = apply_updates(table, [{"action": "remove-snapshots", "snapshot-ids": [2]}])
    assert snapshots.snapshot_at(table, 8000)["snapshot-id"] == 3
    with pytest.raises(LakeError, match="no snapshot that old"):
        snapshots.snapshot_at(table, 2500)


def test_the_metadata_log_is_bounded(created):
    for number in range(105):
        created = apply_updates(created, [], base_location=str(number))
    assert [entry["metadata-file"] for entry in created["metadata-log"]] == list(
        map(str, range(100, 105))
    )


@pytest.mark.parametrize(
    ("rules", "properties", "gone"),
    [
        ({}, {}, [1, 2, 3]),
        ({"min-snapshots-to-keep": 3}, {}, [1]),
        ({"max-snapshot-age-ms": 1 << 60}, {}, []),
        ({}, {"history.expire.min-snapshots-to-keep": "2"}, [1, 2]),
    ],
)
def test_a_branch_retains_what_it_asks_for(created, rules, properties, gone):
    table = commit(commit(commit(commit(created, 1), 2), 3), 4)
    updates = [snapshots.move_main(table, 4) | rules]
    table = apply_updates(table, [*updates, {"action": "set-properties", "updates": properties}])
    assert [s["snapshot-id"] for s in snapshots.expired(table, 9000)] == gone


def test_the_log_stays_in_order_whatever_a_writers_clock_says(created):
    table = commit(commit(commit(created, 5), 2), 10**12)
    times = [entry["timestamp-ms"] for entry in table["snapshot-log"]]
    assert times == [5000, 5000, table["last-updated-ms"]]


def test_a_snapshot_that_is_its_own_parent_ends_its_lineage():
    loop = [{"snapshot-id": 1, "parent-snapshot-id": 1}]
    assert list(snapshots.lineage(loop, 1)) == loop

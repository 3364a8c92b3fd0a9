"""The library prints numeric and jsonb itself. Other engines must find Postgres's own text."""

import json
import random

import pytest
from support.readers import read_with_pyiceberg

NUMBERS = ["0", "0.000", "-0.00001", "1e4", "9999", "10000.0001", "1e300", "-1e-300", "1e-64"]
TEXTS = ["", "plain", 'a "quote"', "back\\slash", "\b\f\n\r\t\x01\x1f\x7f", "é😀", "x" * 5000]


def number(rng):
    whole, fraction = ("".join(rng.choices("0001239", k=rng.randrange(12))) for _ in range(2))
    return f"{rng.choice(['', '-'])}{int(whole or 0)}{'.' * bool(fraction)}{fraction}"


def document(rng, depth=0):
    # Beyond 32 members, a container stores some offsets in place of lengths.
    members = range(rng.choice([0, 1, 2, 3, 70 if depth < 1 else 4]))
    match rng.randrange(6 if depth < 4 else 4):
        case 0:
            return rng.choice(["null", "true", "false", *NUMBERS])
        case 1 | 2:
            return number(rng)
        case 3:
            return json.dumps(rng.choice(TEXTS))
        case 4:
            return f"[{','.join(document(rng, depth + 1) for _ in members)}]"
    keys = (json.dumps(rng.choice(TEXTS[:-1]) + str(n)) for n in members)
    return f"{{{','.join(f'{key}:{document(rng, depth + 1)}' for key in keys)}}}"


@pytest.mark.parametrize(
    ("type_", "make", "edges"),
    [
        ("numeric", number, [*NUMBERS, "NaN", "-Infinity", "9" * 9000, None]),
        ("jsonb", document, ['[{"a":' * 100 + "1.50" + "}]" * 100, "[[]]", "[1]", None]),
    ],
)
def test_files_hold_the_text_that_postgres_prints(db, type_, make, edges):
    rng = random.Random(1)
    db.execute(f"CREATE TABLE source (n bigint, v {type_})")
    db.execute(
        f"INSERT INTO source SELECT n, v::{type_} FROM unnest(%s::text[]) WITH ORDINALITY t(v, n)",
        [[*edges, *(make(rng) for _ in range(1000))]],
    )
    db.execute("CREATE TABLE t USING iceberg AS TABLE source")
    stored = {row["n"]: row["v"] for row in read_with_pyiceberg(db, "t").to_pylist()}
    assert stored == dict(db.execute("SELECT n, v::text FROM source"))


def test_nulls_of_a_failed_row_or_an_earlier_batch_leave_no_trace(twins):
    twins.same_as_heap("CREATE TABLE t (a int, b float8, c text, d bigint[], at time)")
    rows = """SELECT nullif(n % 3, 0), nullif(n % 7, 0), nullif(repeat('x', n % 500), ''),
                     ARRAY[nullif(n % 5, 0)], NULL FROM generate_series(1, 20000) n"""
    with twins.lake.transaction():
        twins.same_as_heap(f"INSERT INTO t {rows}")
        with pytest.raises(Exception, match="out of range"), twins.lake.transaction():
            twins.lake.execute("INSERT INTO t VALUES (NULL, NULL, NULL, '{NULL}', '24:00')")
        twins.same_as_heap("INSERT INTO t VALUES (1, 2, '3', '{4}', '05:05')")
    twins.same_as_heap("TABLE t")

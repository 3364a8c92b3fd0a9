"""Tools at their defaults, in a database where new tables are Iceberg tables: `make interop`."""

import os
import subprocess
from pathlib import Path

import pytest
from psycopg import errors
from support.peers.environments import NO_TELEMETRY, program
from support.queries import column

SCRIPT = Path(__file__).parents[1] / "support/peers/tool_scenarios.py"
METHODS = """SELECT DISTINCT amname FROM pg_class c JOIN pg_am a ON a.oid = relam
             WHERE relkind = 'r' AND relnamespace::regnamespace::text ~ '^(public|sqlmesh)'"""


@pytest.fixture(autouse=True, params=["0", "1s"], ids=["unbuffered", "buffered"])
def in_the_lake(db, request):
    for setting in (
        "default_table_access_method = iceberg",
        f"pglake.default_flush_interval = '{request.param}'",
    ):
        db.execute(f"ALTER DATABASE {db.info.dbname} SET {setting}")
    yield
    assert column(db, METHODS) == ["iceberg"]


@pytest.mark.parametrize("tool", ["pandas", "sqlalchemy", "alembic", "django", "sqlmesh"])
def test_a_tool(cluster, db, tmp_path, tool):
    quiet = {"SQLMESH__DISABLE_ANONYMIZED_ANALYTICS": "true", "SQLMESH_HOME": f"{tmp_path}/home"}
    result = subprocess.run(
        [program("tools"), "-P", SCRIPT, cluster.url(db.info.dbname), tool],
        cwd=tmp_path,
        env={**os.environ, **NO_TELEMETRY, **quiet},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout + result.stderr


def test_dbt_contracts_and_indexes(db, dbt):
    dbt.write(
        "models/contracts.yml",
        """
models:
  - name: customers
    config: {materialized: table, contract: {enforced: true}}
    columns:
      - {name: id, data_type: int, constraints: [{type: primary_key}]}
      - {name: name, data_type: text, constraints: [{type: unique}, {type: not_null}]}
  - name: orders
    config:
      {materialized: incremental, unique_key: id, on_schema_change: fail,
       contract: {enforced: true}, indexes: [{columns: [customer], type: hash}]}
    columns:
      - {name: id, data_type: int, constraints: [{type: primary_key}]}
      - name: customer
        data_type: int
        constraints: [{type: foreign_key, to: "ref('customers')", to_columns: [id]}]""",
    )
    for name, query in {
        "customers": "SELECT n AS id, 'c' || n AS name FROM generate_series(1, 3) n",
        "orders": "SELECT id + 10 AS id, id AS customer FROM {{ ref('customers') }}",
    }.items():
        dbt.write(f"models/{name}.sql", query)
    dbt.run("build")
    with pytest.raises(errors.ForeignKeyViolation):
        db.execute("INSERT INTO orders VALUES (1, 9)")
    dbt.run("build")
    assert column(db, "SELECT id FROM orders ORDER BY id") == [11, 12, 13]
    with pytest.raises(errors.UniqueViolation):
        db.execute("INSERT INTO customers VALUES (4, 'c1')")

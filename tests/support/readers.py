"""Reading our tables with programs that share no code with us."""

from datetime import UTC, datetime

from psycopg import sql
from pyiceberg.table import StaticTable

from support.peers.minio import AWS_VARIABLES
from support.peers.spark import shared_spark

S3_PROPERTIES = {
    "s3.endpoint": AWS_VARIABLES["AWS_ENDPOINT_URL"],
    "s3.region": AWS_VARIABLES["AWS_REGION"],
    "s3.access-key-id": AWS_VARIABLES["AWS_ACCESS_KEY_ID"],
    "s3.secret-access-key": AWS_VARIABLES["AWS_SECRET_ACCESS_KEY"],
}


def metadata_location(db, table):
    query = """
        SELECT metadata_location FROM iceberg_tables
        WHERE to_regclass(format('%%I.%%I', table_namespace, table_name)) = %s::regclass"""
    return db.execute(query, [table]).fetchone()[0]


def open_with_pyiceberg(db, table):
    return StaticTable.from_metadata(metadata_location(db, table), S3_PROPERTIES)


def read_with_pyiceberg(db, table):
    """Returns an Arrow table."""
    return open_with_pyiceberg(db, table).scan().to_arrow()


def read_with_spark(db, table):
    """Returns a dictionary for each row. Spark has no type for a `time` column."""
    return shared_spark().read(metadata_location(db, table))


def assert_readers_agree(db, table, *, spark=True):
    """Postgres, pyiceberg and Spark see the same rows, value for value."""
    shown = sql.SQL(", ").join(_as_others_see(db, table))
    query = f"SELECT ROW({shown.as_string()})::text FROM ONLY {table}"
    expected = sorted(text for (text,) in db.execute(query))
    assert as_postgres_rows(db, table, read_with_pyiceberg(db, table).to_pylist()) == expected
    if spark:
        assert as_postgres_rows(db, table, read_with_spark(db, table)) == expected


def _as_others_see(db, table):
    """Each column. A plain numeric that is a decimal to them has that decimal's scale."""
    schema = open_with_pyiceberg(db, table).schema()
    query = """SELECT attname FROM pg_attribute
               WHERE attrelid = %s::regclass AND attnum > 0 AND NOT attisdropped ORDER BY attnum"""
    scales = {field.name: getattr(field.field_type, "scale", None) for field in schema.fields}
    for (name,) in db.execute(query, [table]):
        form = "{}" if scales.get(name) is None else "round({}, {})"
        yield sql.SQL(form).format(sql.Identifier(name), scales.get(name))


def as_postgres_rows(db, table, rows):
    """Has Postgres parse another reader's rows as the table's type, and print them its way."""
    query = f"SELECT literal::{table.replace('%', '%%')}::text FROM unnest(%s::text[]) literal"
    return sorted(text for (text,) in db.execute(query, [[literal(row) for row in rows]]))


def literal(value):
    match value:
        case {"months": months, "days": days, "microseconds": microseconds}:
            return f"{months:+} months {days:+} days {microseconds:+} microseconds"
        case {"dimensions": dimensions, "lower_bounds": starts, "elements": elements}:
            items = [member(item, null="NULL") for item in elements]
            for size in reversed(dimensions):
                items = [f"{{{','.join(items[n : n + size])}}}" for n in range(0, len(items), size)]
            bounds = (f"[{n}:{n + size - 1}]" for n, size in zip(starts, dimensions, strict=True))
            return f"{''.join(bounds)}={items[0]}" if items else "{}"
        case dict():
            return "(" + ",".join(member(item, null="") for item in value.values()) + ")"
        case list():
            return "{" + ",".join(member(item, null="NULL") for item in value) + "}"
        case bytes() | bytearray():
            return "\\x" + value.hex()
        case datetime():
            return str(value.replace(tzinfo=value.tzinfo or UTC))
        case _:
            return str(value)


def member(value, null):
    if value is None:
        return null
    return '"' + literal(value).replace("\\", "\\\\").replace('"', '\\"') + '"'


def assert_pyiceberg_reads_every_table(db):
    if db.execute("SELECT to_regclass('iceberg_tables')").fetchone()[0] is None:
        return  # the test has dropped the extension
    db.execute("SELECT lake_iceberg.flush(table_name) FROM lake_table.buffers")
    tables = db.execute("SELECT table_namespace, table_name FROM iceberg_tables").fetchall()
    for schema, name in tables:
        table = sql.Identifier(schema, name).as_string()
        (count,) = db.execute(f"SELECT count(*) FROM ONLY {table}").fetchone()
        # By batches, since Arrow cannot make an empty table with a nested uuid.
        batches = open_with_pyiceberg(db, table).scan().to_arrow_batch_reader()
        assert sum(batch.num_rows for batch in batches) == count, table

"""Reading our tables with programs that share no code with us."""

from psycopg import sql
from pyiceberg.table import StaticTable

from support.minio import AWS_VARIABLES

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


def assert_pyiceberg_reads_every_table(db):
    if db.execute("SELECT to_regclass('iceberg_tables')").fetchone()[0] is None:
        return  # the test has dropped the extension
    tables = db.execute("SELECT table_namespace, table_name FROM iceberg_tables").fetchall()
    for schema, name in tables:
        table = sql.Identifier(schema, name).as_string()
        (count,) = db.execute(f"SELECT count(*) FROM ONLY {table}").fetchone()
        assert read_with_pyiceberg(db, table).num_rows == count, table

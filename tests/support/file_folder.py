"""A folder that the server can read and write, with files named by their URLs."""

import pyarrow as pa
import pyarrow.parquet as pq


class FileFolder:
    def __init__(self, cluster):
        self.path = cluster.scratch_folder()

    def url(self, name):
        return f"file://{self.path}/{name}"

    def write(self, name, content):
        """Text, bytes, or a table or dictionary of columns for a Parquet file."""
        path = self.path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, str | bytes):
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        else:
            pq.write_table(pa.table(content), path)
        return self.url(name)


def rows(db, query):
    return db.execute(query).fetchall()


def texts(db, table):
    """Each row as Postgres prints it, which tells 1.5 from 1.50."""
    return sorted(row for (row,) in db.execute(f"SELECT whole::text FROM {table} whole"))


def column_types(db, table):
    sql = """SELECT attname, format_type(atttypid, atttypmod) FROM pg_attribute
             WHERE attrelid = %s::regclass AND attnum > 0 ORDER BY attnum"""
    return dict(db.execute(sql, [table]))


def messages(db):
    """A list that gathers the connection's notices."""
    gathered = []
    db.add_notice_handler(lambda notice: gathered.append(notice.message_primary))
    return gathered

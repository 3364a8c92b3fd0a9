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

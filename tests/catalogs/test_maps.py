"""A key of another engine's map is looked up with ->."""

import pyarrow as pa
from deltalake import write_deltalake
from support.plans import rows_from_sidecar
from support.queries import column


def test_a_key_is_looked_up(db, cluster):
    path, spot = cluster.scratch_folder(), pa.struct([("x", pa.float64())])
    tags = [[("city", "Bern"), ("it's", None)], [("town", "Thun")], [], None]
    spots = [[(1, {"x": 0.5})], [(2, {"x": 1.5}), (1, None)], None, []]
    rows = {
        "n": [1, 2, 3, 4],
        "tags": pa.array(tags, pa.map_(pa.string(), pa.string())),
        "spots": pa.array(spots, pa.map_(pa.int64(), spot)),
    }
    write_deltalake(path, pa.table(rows))
    path.chmod(0o755)
    options = f"SERVER pg_lake OPTIONS (path '{path}', format 'delta')"
    db.execute(f"CREATE FOREIGN TABLE t () {options}; CREATE TABLE heap AS TABLE t")
    for table in ("t", "heap"):
        for lookup, values in {
            "tags -> 'city'": ["Bern", None, None, None],
            "tags -> 'it''s'": [None] * 4,
            "tags -> NULL": [None] * 4,
            "(spots -> n).x": [0.5, 1.5, None, None],
            "(lake.map_entry(spots, 1)).key": [1, 1, None, None],
        }.items():
            assert column(db, f"SELECT {lookup} FROM {table} ORDER BY n") == values, lookup
    assert rows_from_sidecar(db, "SELECT n FROM t WHERE tags -> 'town' = 'Thun'") == 1

"""Takes a column of some type through the rest of the product, beside a heap table."""

from support.queries import texts
from support.readers import metadata_location, open_with_pyiceberg


def live_through_everything(twins, cluster, t, type_, value, options=""):
    """`value` is SQL for the column's value in the row `n`."""
    db, columns = twins.lake, f"n int PRIMARY KEY, v {type_}"
    db.execute(f"CREATE TABLE {t} ({columns}) WITH (flush_interval = '1h' {options})")
    twins.heap.execute(f"CREATE TABLE {t} ({columns})")

    def insert(first, last):
        return f"INSERT INTO {t} SELECT n, {value} FROM generate_series({first}, {last}) n"

    def same_rows(table=t):
        assert texts(db, table) == texts(twins.heap, t)
        twins.same_as_heap(f"SELECT v FROM {t} WHERE n = 2")

    flush = f"SELECT lake_iceberg.flush('{t}')"
    twins.same_as_heap(insert(1, 20))
    same_rows()
    db.execute(flush)
    for change in (
        f"{insert(19, 22)} ON CONFLICT (n) DO UPDATE SET v = NULL",
        f"UPDATE {t} SET v = (SELECT v FROM {t} WHERE n = 7) WHERE n = 2",
        f"DELETE FROM {t} WHERE n = 3",
    ):
        twins.same_as_heap(change)
    same_rows()
    db.execute(flush)
    db.execute(f"SELECT lake_iceberg.create_branch('{t}', 'b'); SET pglake.branch = b")
    twins.same_as_heap(insert(30, 31))
    db.execute(f"RESET pglake.branch; SELECT lake_iceberg.publish_branch('{t}', 'b')")
    db.execute(f"VACUUM FULL {t}")
    db.execute(f"SELECT lake_iceberg.clone_table('{t}', '{t}_clone')")
    same_rows(f"{t}_clone")

    def shown(table):
        return str(open_with_pyiceberg(db, table).schema().find_type("v"))

    type_elsewhere, url = shown(t), metadata_location(db, t)
    dump = cluster.pg_dump(db, "--table", f"iceberg.{t}")
    db.execute(f"DROP TABLE {t}")
    cluster.psql(db, script=dump)
    db.execute(flush)
    db.execute("SELECT lake_iceberg.register_table('iceberg', %s, %s)", [f"{t}_found", url])
    for table in (t, f"{t}_clone", f"{t}_found"):
        same_rows(table)
        assert shown(table) == type_elsewhere

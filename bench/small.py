"""The cost of the smallest write and the smallest read."""

from bench.harness import timed

COMMITS = 100
QUERIES = 1000
SNAPSHOTS = 1000
FILES = 10_000
COLUMNS = "(id bigint, note text)"


def insert_into(table):
    return f"INSERT INTO {table} VALUES (1, 'one row')"


def mean_time(db, statement, count):
    return timed(lambda: [db.execute(statement) for _ in range(count)]) / count


def create_both(db):
    db.execute(f"CREATE TABLE lake {COLUMNS} USING iceberg")
    db.execute(f"CREATE TABLE heap {COLUMNS} USING heap")


def commit(bench):
    setup, statements = f"CREATE TABLE lake {COLUMNS}", [insert_into("lake")] * COMMITS
    totals = {
        "DuckLake": bench.peer("ducklake_statements", setup=setup, statements=statements),
        "pyiceberg": bench.peer("pyiceberg_commits", count=COMMITS),
    }
    local_peers = {name: total / COMMITS for name, total in totals.items() if total}
    for store, target, peers in (("local", 60, local_peers), ("MinIO", 200, {})):
        with bench.database(on_minio=store == "MinIO") as db:
            create_both(db)
            ours, baseline = (mean_time(db, insert_into(t), COMMITS) for t in ("lake", "heap"))
            bench.report(f"One-row commit, {store}", ours, baseline, "heap", target, **peers)


def history(bench):
    """Below scale 1, the history shrinks with the scale."""
    snapshots, files = (max(COMMITS, int(n * min(bench.scale, 1))) for n in (SNAPSHOTS, FILES))
    with bench.database() as db:
        create_both(db)
        baseline = mean_time(db, insert_into("lake"), COMMITS), f"first {COMMITS}"
        for _ in range(snapshots - COMMITS):
            db.execute(insert_into("lake"))
        ours = mean_time(db, insert_into("lake"), COMMITS)
        bench.report(f"That commit at {snapshots:,} snapshots", ours, *baseline, 2)

        db.execute(f"CREATE TABLE wide {COLUMNS} USING iceberg WITH (partition_by = 'id')")
        db.execute(f"INSERT INTO wide SELECT n, 'one row' FROM generate_series(1, {files}) n")
        bench.settle(db)
        ours = mean_time(db, insert_into("wide"), COMMITS)
        bench.report(f"That commit at {files:,} files", ours, *baseline, 2)


def tiny(bench):
    """Each query has another constant, as an application's have."""
    with bench.database() as db:
        create_both(db)
        means = []
        for table in ("lake", "heap"):
            db.execute(insert_into(table))
            db.execute(f"SELECT * FROM {table}")
            queries = [f"SELECT * FROM {table} WHERE id <> {-number}" for number in range(QUERIES)]
            means.append(sum(timed(db.execute, query) for query in queries) / QUERIES)
        bench.report("Query of a one-row table", *means, "heap", 12)

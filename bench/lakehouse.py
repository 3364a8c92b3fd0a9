"""Branches, clones, erasure and format version 3, each on a small and on a large table."""

from statistics import median

from bench.harness import timed

SMALL, LARGE = 10_000, 10_000_000
ROUNDS = 7
ROWS = "SELECT n::bigint AS id, n % 1000 AS k, md5(n::text) AS note FROM generate_series(1, {}) n"


def sizes(bench):
    return {"small": SMALL, "large": max(int(LARGE * bench.scale), SMALL)}


def create(db, table, rows, options="format_version = 2"):
    db.execute(f"CREATE TABLE {table} USING iceberg WITH ({options}) AS {ROWS.format(rows)}")


def medians(db, tables, statements):
    """By statement and table. The tables take turns, so that both meet the same load."""
    times = {name: {table: [] for table in tables} for name in statements}
    for n in range(1, ROUNDS + 1):
        for table in tables:
            for name, statement in statements.items():
                times[name][table].append(timed(db.execute, statement.format(t=table, n=n)))
    return {name: [median(each) for each in by_table.values()] for name, by_table in times.items()}


def on_branch(statement):
    return f"SET LOCAL pglake.branch = 'b'; {statement}"


def branches(bench):
    statements = {
        "create_branch": "SELECT lake_iceberg.create_branch('{t}', 'b')",
        "One-row INSERT on a branch": on_branch("INSERT INTO {t} VALUES (-{n})"),
        "publish_branch": "SELECT lake_iceberg.publish_branch('{t}', 'b')",
        "drop_branch": "SELECT lake_iceberg.drop_branch('{t}', 'b')",
        "clone_table": "SELECT lake_iceberg.clone_table('{t}', '{t}_{n}')",
    }
    with bench.database() as db:
        for table, rows in (counts := sizes(bench)).items():
            create(db, table, rows)
        for name, (small, large) in medians(db, counts, statements).items():
            work = f"{name}, {counts['large']:,} rows"
            bench.report(work, large, small, f"on {SMALL:,} rows", 1.2)
        count = "SELECT count(*) FROM {}"
        seen = [db.execute(count.format(t)).fetchone() for t in ("large", f"large_{ROUNDS}")]
        if seen != [(counts["large"] + ROUNDS,)] * 2:
            bench.fault("a published branch or a clone has the wrong rows")


def format_3(bench):
    statements = {
        "DELETE of one row": "DELETE FROM {t} WHERE id = {n}",
        "DELETE of 1% of the rows": "DELETE FROM {t} WHERE k BETWEEN {n}10 AND {n}19",
        "UPDATE of 0.1% of the rows": "UPDATE {t} SET note = '' WHERE k = {n}20",
    }
    for rows in sizes(bench).values():
        with bench.database() as db:
            for version in (2, 3):
                create(db, f"v{version}", rows, f"format_version = {version}")
            for name, (old, new) in medians(db, ("v2", "v3"), statements).items():
                target = 1 if name.startswith("DELETE") else None
                bench.report(f"{name}, version 3, {rows:,} rows", new, old, "version 2", target)
            old, new = (timed(db.execute, f"ALTER TABLE v{v} ADD x int DEFAULT 1") for v in (2, 3))
            bench.report(f"ADD COLUMN with a default, {rows:,} rows", new, old, "version 2")
            differences = db.execute("(TABLE v2 EXCEPT TABLE v3) UNION (TABLE v3 EXCEPT TABLE v2)")
            if differences.rowcount:
                bench.fault("format versions 2 and 3 have different rows")


def purge(bench):
    for rows in sizes(bench).values():
        with bench.database() as db:
            for table in ("purged", "vacuumed"):
                create(db, table, rows)
                db.execute(f"DELETE FROM {table} WHERE id = 1")
            baseline = timed(db.execute, "VACUUM FULL vacuumed")
            ours = timed(db.execute, "CALL lake_iceberg.purge('purged')")
            bench.report(f"purge of one row, {rows:,} rows", ours, baseline, "VACUUM FULL")

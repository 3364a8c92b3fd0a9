"""What an application does with keys and indexes, against a heap table with the same ones."""

import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from statistics import median

from bench.bulk import compare, lineitems
from bench.datasets import Dataset
from bench.harness import timed
from bench.queries import WARM_UP_PASSES, best_time, check_answers, check_plans
from pglake.cli.programs import run

#: Of pgbench, whose unit is 100,000 accounts.
PGBENCH_SCALE = 10
ROWS, UPSERTED = 1_000_000, 100_000
CLIENTS = 8
SECONDS, TURNS = 5, 3
OPEN_SECONDS = 0.05
TPCH_KEYS = {
    "region": "r_regionkey",
    "nation": "n_nationkey",
    "supplier": "s_suppkey",
    "customer": "c_custkey",
    "part": "p_partkey",
    "partsupp": "ps_partkey, ps_suppkey",
    "orders": "o_orderkey",
    "lineitem": "l_orderkey, l_linenumber",
}
TPCH_FOREIGN_KEYS = [
    ("nation", "n_regionkey", "region"),
    ("supplier", "s_nationkey", "nation"),
    ("customer", "c_nationkey", "nation"),
    ("partsupp", "ps_partkey", "part"),
    ("partsupp", "ps_suppkey", "supplier"),
    ("orders", "o_custkey", "customer"),
    ("lineitem", "l_orderkey", "orders"),
    ("lineitem", "l_partkey, l_suppkey", "partsupp"),
]


@contextmanager
def both_kinds(bench, *settings):
    """Two databases. In the first, new tables are Iceberg tables."""
    with bench.database() as lake, bench.database() as heap:
        for setting in ("default_table_access_method = iceberg", *settings):
            lake.execute(f"SET {setting}; ALTER DATABASE {lake.info.dbname} SET {setting}")
        yield lake, heap


def pgbench(bench, db, *options):
    return run(bench.cluster.client("pgbench"), *options, bench.cluster.url(db.info.dbname))


def compare_pgbench(bench, work, databases, target, *options):
    def transaction_time(db):
        printed = pgbench(bench, db, "--no-vacuum", f"--time={SECONDS}", *options)
        return 1 / float(re.search(r"tps = ([\d.]+)", printed)[1])

    for db in databases:
        pgbench(bench, db, "--initialize", f"--scale={max(round(PGBENCH_SCALE * bench.scale), 1)}")
        transaction_time(db)
        bench.settle(db)
    turns = [[transaction_time(db) for db in databases] for _ in range(TURNS)]
    bench.report(work, *map(median, zip(*turns, strict=True)), "heap", target)


def key_lookups(bench):
    with both_kinds(bench) as databases:
        compare_pgbench(bench, "pgbench -S, warm", databases, 3, "--select-only")


def tpcb(bench):
    with both_kinds(bench, "pglake.default_flush_interval = '10s'") as (lake, heap):
        work = f"TPC-B, buffered, {CLIENTS} clients"
        compare_pgbench(bench, work, (lake, heap), 4, f"--client={CLIENTS}", "--jobs=2")
        totals = """SELECT sum(abalance) FROM pgbench_accounts
            UNION SELECT sum(tbalance) FROM pgbench_tellers
            UNION SELECT sum(bbalance) FROM pgbench_branches
            UNION SELECT sum(delta) FROM pgbench_history"""
        if lake.execute(totals).rowcount != 1:
            bench.fault(f"{work}: the balances do not add up")


@contextmanager
def accounts(bench):
    rows = max(int(ROWS * bench.scale), UPSERTED)
    with both_kinds(bench) as databases:
        for db in databases:
            db.execute(f"""CREATE TABLE accounts (id int PRIMARY KEY, balance int, note text);
                INSERT INTO accounts SELECT n, 0, md5(n::text) FROM generate_series(1, {rows}) n""")
            db.execute("VACUUM ANALYZE accounts")
        yield rows, databases
        totals = "SELECT count(*), sum(balance) FROM accounts"
        if len({db.execute(totals).fetchone() for db in databases}) != 1:
            bench.fault("the accounts differ from heap's")


def row_locks(bench):
    def update(db, key):
        with db.transaction():
            db.execute(f"UPDATE accounts SET balance = balance + 1 WHERE id = {key}")
            db.execute(f"SELECT pg_sleep({OPEN_SECONDS})")

    def round_time(name, rows):
        with ExitStack() as cleanup, ThreadPoolExecutor(CLIENTS) as pool:
            clients = [cleanup.enter_context(bench.connect(name)) for _ in range(CLIENTS)]

            def all_at_once(first):
                list(pool.map(update, clients, range(first, rows, rows // CLIENTS)))

            return median(timed(all_at_once, first) for first in range(1, 21))

    with accounts(bench) as (rows, databases):
        times = (round_time(db.info.dbname, rows) for db in databases)
        bench.report(f"{CLIENTS} open transactions, each on another row", *times, "heap", 1.5)


def upsert(bench):
    with accounts(bench) as (rows, databases):

        def statement(turn):
            """Half of its rows are new, and the others are spread over the table."""
            half = UPSERTED // 2
            key = f"CASE WHEN new THEN {rows + turn * half} + n ELSE n * {rows // half} END"
            return f"""INSERT INTO accounts SELECT {key}, 1, md5(n::text)
                FROM generate_series(1, {half}) n, (VALUES (true), (false)) _ (new)
                ON CONFLICT (id) DO UPDATE SET balance = accounts.balance + excluded.balance"""

        turns = [[timed(db.execute, statement(n)) for db in databases] for n in range(TURNS)]
        times = map(median, zip(*turns, strict=True))
        bench.report(f"Upsert of {UPSERTED:,} rows", *times, "heap", 1.0)


def keyed_copy(bench):
    with lineitems(bench, loaded=False) as (data, lake, heap):
        for db in (lake, heap):
            db.execute(f"ALTER TABLE lineitem ADD PRIMARY KEY ({TPCH_KEYS['lineitem']})")
        compare(bench, "\\copy, with a primary key", lake, heap, data.copy_command("lineitem"), 0.7)


def tpch_keys(bench):
    data, label = Dataset.prepare("tpch", bench.scale), f"TPC-H SF{bench.scale:g} with its keys"
    queries = bench.chosen(data.queries)
    with bench.database() as keyed, bench.database() as bare:
        for db in (keyed, bare):
            data.load(bench.cluster, db, "iceberg")
        for table, key in TPCH_KEYS.items():
            keyed.execute(f"ALTER TABLE {table} ADD PRIMARY KEY ({key})")
        for table, key, referenced in TPCH_FOREIGN_KEYS:
            keyed.execute(f"ALTER TABLE {table} ADD FOREIGN KEY ({key}) REFERENCES {referenced}")
        for db in (keyed, bare):
            db.execute("ANALYZE")
            for query in [*queries.values()] * (WARM_UP_PASSES + 1):
                db.execute(query)
            bench.settle(db)
        times = [[best_time(db, query) for db in (keyed, bare)] for query in queries.values()]
        bench.report(label, *map(sum, zip(*times, strict=True)), "without keys", 1.0)
        check_plans(bench, data, keyed, queries, label, "22")
        check_answers(bench, data, keyed, queries, label)

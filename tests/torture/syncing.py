"""A sync under load and faults, while its source's schema changes. Both sides must end equal."""

import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from itertools import count

import psycopg
from support.cluster import running_cluster
from support.faults import FaultyStore
from support.peers.link import Link
from support.peers.source_server import source_server
from support.queries import column, rows
from support.readers import assert_pyiceberg_reads_every_table
from support.syncs import QUICK_RESTARTS, catch_up, create_sync, differences

from torture import checks
from torture.faults import Faults
from torture.report import Report

SETTINGS = QUICK_RESTARTS | {
    "log_line_prefix": "%m [%p] %e ",
    "pglake.threads": "1",
    "pg_lake_iceberg.autovacuum_naptime": "5s",
}
WEIGHTS = {
    "change_schema": 12,
    "cut_link": 5,
    "end_worker": 5,
    "store_error": 4,
    "silence_link": 1,
    "crash_source": 1,
    "kill_sidecar": 1,
    "kill_server": 1,
}
TABLES = """
CREATE TYPE kind AS ENUM ('first');
CREATE TABLE debits (id int PRIMARY KEY, amount int, note varchar(20));
INSERT INTO debits SELECT generate_series(0, 1999), 0;
CREATE TABLE credits (id int PRIMARY KEY, amount int, document text);
INSERT INTO credits
SELECT n, 0, (SELECT string_agg(md5(n + m || ''), '') FROM generate_series(1, 200) m)
FROM generate_series(0, 99) n;
CREATE TABLE events (id bigserial, day int, kind kind, PRIMARY KEY (id, day))
PARTITION BY LIST (day);
CREATE TABLE day_0 PARTITION OF events FOR VALUES IN (0);
CREATE TABLE keyless (a int, b text); ALTER TABLE keyless REPLICA IDENTITY FULL
"""
#: While a table is being copied, it is at another point than the others.
BALANCE = """
SELECT (SELECT sum(amount) FROM debits) - (SELECT sum(amount) FROM credits)
FROM lake.synced_tables WHERE table_name IN ('public.debits', 'public.credits')
HAVING count(*) FILTER (WHERE state = 'following') = 2
"""
#: What Postgres's worker says if the job takes its table out of the subscription. It starts again.
OVERTAKEN = "tuple concurrently deleted"


class SyncFaults(Faults):
    def __init__(self, cluster, store, report, server, link):
        super().__init__(cluster, store, report)
        self._server, self._link, self._numbers = server, link, count(1)
        #: The values of the partitions of events.
        self.days = [0]

    def names(self):
        chance = random.Random(self._report.seed)
        yield from chance.sample([*WEIGHTS], len(WEIGHTS))
        while True:
            time.sleep(chance.uniform(0, 1))
            yield from chance.choices([*WEIGHTS], [*WEIGHTS.values()])

    def cut_link(self):
        return self._link.cut()

    def silence_link(self):
        self._link.is_up.clear()
        time.sleep(self._chance.uniform(1, 4))
        if self._chance.random() < 0.5:
            self._link.cut()
        self._link.is_up.set()
        return True

    def crash_source(self):
        self._server.crash()
        return True

    def end_worker(self):
        workers = """SELECT pid FROM pg_stat_activity
                     WHERE backend_type ~ '^(logical replication .*|pglake job )worker'"""
        pids = column(self._db, workers)
        return pids and column(
            self._db, "SELECT pg_terminate_backend(%s)", self._chance.choice(pids)
        )

    def change_schema(self):
        n, chance = next(self._numbers), self._chance
        table = chance.choice(["debits", "events", "keyless"])
        with self._server.connect("shop") as source:
            added = (
                "SELECT attname FROM pg_attribute WHERE attrelid = %s::regclass AND attname ~ %s"
            )
            old = chance.choice(column(source, added, table, r"^c\d") or ["absent"])
            day = chance.choice(self.days[1:] or ["absent"])
            changes = {
                "add a column": f"ALTER TABLE {table} ADD c{n} int",
                "add a default": f"ALTER TABLE {table} ADD c{n} int DEFAULT {n}",
                "add random values": f"ALTER TABLE {table} ADD c{n} int DEFAULT random() * 99",
                "drop a column": f"ALTER TABLE {table} DROP {old}",
                "rename a column": f"ALTER TABLE {table} RENAME {old} TO c{n}",
                "widen a number": f"ALTER TABLE {table} ALTER {old} TYPE bigint",
                "widen a text": f"ALTER TABLE debits ALTER note TYPE varchar({20 + n})",
                "add a label": f"ALTER TYPE kind ADD VALUE 'label {n}'",
                "add a table": f"SELECT 1 id INTO t{n}; ALTER TABLE t{n} ADD PRIMARY KEY (id)",
                "add a partition": f"CREATE TABLE day_{n} PARTITION OF events FOR VALUES IN ({n})",
                "drop a partition": f"DROP TABLE day_{day}",
                "truncate a partition": f"TRUNCATE day_{day}",
                "truncate": "TRUNCATE keyless",
                "rewrite": f"VACUUM FULL {table}",
            }
            name = chance.choice([*changes])
            try:
                source.execute(changes[name])
            except (psycopg.ProgrammingError, psycopg.errors.DeadlockDetected):
                return False
        if name == "add a partition":
            self.days.append(n)
        elif name == "drop a partition":
            self.days.remove(day)
        self._report.steps[name] += 1
        return True


def _write(source, chance, days):
    amount, key = chance.randrange(100), chance.randrange(2000)
    day = chance.choice(days)
    source.execute(
        f"""UPDATE debits SET amount = amount + {amount}, note = repeat('x', {key % 20})
            WHERE id = {key};
            UPDATE credits SET amount = amount + {amount} WHERE id = {key % 100};"""
        + chance.choice(
            [
                *[f"INSERT INTO events (day, kind) VALUES ({day}, enum_last(NULL::kind))"] * 3,
                f"UPDATE events SET day = {day} WHERE id % 500 = {key % 500}",
                f"DELETE FROM events WHERE id % 500 = {key % 500}",
                f"INSERT INTO keyless VALUES ({key % 50}, 'new')",
                f"UPDATE keyless SET b = NULL WHERE a = {key % 200}",
                f"DELETE FROM keyless WHERE a = {key % 200}",
            ]
        )
    )


def _repeat(name, step, connect, pause, has_ended, report):
    while not has_ended.is_set():
        try:
            with connect() as connection:
                while not has_ended.wait(pause):
                    step(connection)
                    report.steps[name] += 1
        except psycopg.Error as error:
            report.errors[f"{name}: {type(error).__name__}"] += 1
            if (error.sqlstate or "").startswith("XX"):
                report.findings.append(str(error))
            time.sleep(0.1)


def _check(source, lake, report):
    catch_up(source, lake, seconds=300)
    tables = """SELECT oid::regclass::text FROM pg_class WHERE relkind IN ('r', 'p')
                AND NOT relispartition AND relnamespace = 'public'::regnamespace"""
    for table in column(source, tables):
        if found := differences(source, lake, table):
            report.findings.append(f"{table} differs: {found}"[:500])
    report.findings += column(lake, "SELECT error FROM lake.syncs WHERE error IS NOT NULL")
    unequal = "SELECT v::text FROM lake.verify_sync('shop') v WHERE is_equal IS NOT TRUE"
    report.findings += column(lake, unequal)
    lake.execute("SELECT lake.drop_sync('shop')")
    report.findings += column(source, "SELECT 'left: ' || slot_name FROM pg_replication_slots")
    lake.execute("SELECT lake_iceberg.flush(table_name) FROM lake_table.buffers")
    assert_pyiceberg_reads_every_table(lake)


def torture(minio, seed, faults, seconds):
    report, prefix, started = Report(seed), minio.location(), time.monotonic()
    has_ended = threading.Event()

    def read(lake):
        if (found := rows(lake, BALANCE)) not in ([], [(0,)]):
            report.findings.append(f"a reader saw a part of a transaction: {found}")

    with ExitStack() as stack:
        store = stack.enter_context(FaultyStore(longest_silence=6))
        server = stack.enter_context(source_server({"TimeZone": "UTC"}))
        link = stack.enter_context(Link(server.port))
        settings = SETTINGS | {"pg_lake_iceberg.default_location_prefix": prefix}
        cluster = stack.enter_context(running_cluster(settings))
        with server.new_database("shop") as source, cluster.connect() as lake:
            source.execute(TABLES)
            store.put_before(lake, prefix)
            create_sync(lake, server.url("shop", port=link.port), flush_interval="1s")
        with (
            closing(SyncFaults(cluster, store, report, server, link)) as striker,
            ThreadPoolExecutor(3) as pool,
        ):
            clients = [pool.submit(_repeat, "read", read, cluster.connect, 0.2, has_ended, report)]
            for chance in (random.Random(f"{seed} {number}") for number in range(2)):
                writing = lambda source, c=chance: _write(source, c, striker.days)  # noqa: E731
                arguments = "write", writing, lambda: server.connect("shop"), 0.04
                clients.append(pool.submit(_repeat, *arguments, has_ended, report))
            deadline = time.monotonic() + seconds
            try:
                for name in striker.names():
                    if report.faults.total() >= faults or time.monotonic() > deadline:
                        break
                    striker.strike(name)
            finally:
                has_ended.set()
        for client in clients:
            client.result()
        with server.connect("shop") as source, cluster.connect() as lake:
            try:
                _check(source, lake, report)
            except AssertionError as error:
                report.findings.append(f"{error}\n{cluster.log(30)}")
        report.findings += (line for line in checks.server_log(cluster) if OVERTAKEN not in line)
    report.seconds = time.monotonic() - started
    return report

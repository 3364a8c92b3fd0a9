"""Syncs of a plain server's databases, whose role is no superuser."""

import random
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import count

import psycopg
import pytest
from support.cluster import running_cluster
from support.commands import pglake
from support.manual import DOCS, code_blocks
from support.peers.source_server import PASSWORD, source_server
from support.queries import column, rows
from support.readers import assert_pyiceberg_reads_every_table
from support.syncs import (
    QUICK_RESTARTS,
    assert_in_step,
    await_check,
    catch_up,
    create_sync,
    differences,
    states,
)
from support.waiting import wait_until

numbers = count()
#: Too long and too random to stay in its row.
TOASTED = "(SELECT string_agg(md5(n::text), '') FROM generate_series(1, 500) n)"
LEFT_ON_SOURCE = """SELECT slot_name FROM pg_replication_slots WHERE database = current_database()
                    UNION ALL SELECT pubname FROM pg_publication"""


@pytest.fixture(scope="module")
def cluster():
    settings = {"wal_level": "logical", "max_prepared_transactions": "1"}
    with running_cluster(settings | QUICK_RESTARTS) as cluster:
        cluster.execute("CREATE EXTENSION pglake CASCADE", database="template1")
        yield cluster


@pytest.fixture(scope="module")
def server():
    settings = {"logical_decoding_work_mem": "64kB", "max_prepared_transactions": 1}
    with source_server(settings | {"TimeZone": "UTC"}) as server:
        yield server


@pytest.fixture
def source(server):
    with server.new_database(f"shop{next(numbers)}") as source:
        yield source


@pytest.fixture
def url(server, source):
    return server.url(source.info.dbname)


@pytest.fixture
def lake(cluster):
    cluster.execute(f"CREATE DATABASE {(name := f'lake{next(numbers)}')} STRATEGY file_copy")
    with cluster.connect(name, prepare_threshold=None) as lake:
        yield lake
        lake.execute("SELECT lake.drop_sync(name) FROM lake.syncs")
        lake.execute("SELECT lake_iceberg.flush(table_name) FROM lake_table.buffers")
        assert_pyiceberg_reads_every_table(lake)
    cluster.execute(f"DROP DATABASE {name} WITH (FORCE)")


def errors(lake):
    return column(lake, "SELECT coalesce(error, '') FROM lake.syncs")[0]


def test_the_command_from_start_to_stop(cluster, source, lake, url):
    source.execute(f"""
        CREATE SCHEMA "Odd Schema"; CREATE TYPE "Odd Schema".mood AS ENUM ('sad', 'it''s ok');
        CREATE DOMAIN price AS numeric(8, 2);
        CREATE TYPE place AS (x int, moods "Odd Schema".mood[]);
        CREATE TABLE orders (id serial PRIMARY KEY, total price, at place, note text,
                             twice numeric GENERATED ALWAYS AS (total * 2) STORED);
        INSERT INTO orders (total, at, note)
        SELECT n, ROW(n, '{{sad}}')::place, {TOASTED} FROM generate_series(1, 50) n;
        CREATE TABLE "Odd Schema"."a ""b"".c" ("k 1" text, "%s" int, PRIMARY KEY ("%s", "k 1"));
        INSERT INTO "Odd Schema"."a ""b"".c" VALUES ('x', 1), ('y', 1);
        CREATE TABLE keyless AS SELECT n % 3 AS n, 'a' AS t FROM generate_series(1, 9) n""")
    odd, both = '"Odd Schema"."a ""b"".c"', (url, cluster.url(lake.info.dbname))
    assert "follows 1 of 1 tables" in pglake("sync", *both, "--table", "orders")
    assert differences(source, lake, "orders") == []
    told = pglake("sync", *both, status=1)
    assert "public.keyless REPLICA IDENTITY FULL" in told and "follows 2 of 3 tables" in told
    doctor = "doctor", "--url", both[1], "--database", lake.info.dbname
    assert "public.keyless has no key" in pglake(*doctor, status=1)

    source.execute(f"""UPDATE keyless SET t = 'b' WHERE n = 0;
                       ALTER TABLE keyless REPLICA IDENTITY FULL;
                       UPDATE orders SET total = total + 1, id = id + 100 WHERE id % 2 = 0;
                       DELETE FROM orders WHERE id < 10; TRUNCATE {odd};
                       INSERT INTO {odd} VALUES ('z', 2)""")
    await_check(lake)
    lake.execute("SELECT lake_iceberg.flush(table_name) FROM lake_table.buffers")
    source.execute("""UPDATE keyless SET t = NULL WHERE ctid = (SELECT min(ctid) FROM keyless);
                      DELETE FROM keyless WHERE n = 2; UPDATE orders SET total = 0""")
    assert_in_step(source, lake, "orders", odd, "keyless")
    assert column(lake, "SELECT count(*) FROM iceberg_tables") == [3]
    [(state, lag, retained)] = rows(lake, "SELECT state, lag < '5s', retained_wal FROM lake.syncs")
    assert (state, lag) == ("following", True) and retained > 0

    lake.execute("UPDATE orders SET note = 'changed here' WHERE id = 11")
    told = pglake("sync", *both, "--verify", status=1)
    assert "public.orders: DIFFERENT, 1 rows are missing and 1 are extra" in told
    assert "public.keyless: equal, 6 rows" in told
    pglake("sync", *both, "--copy-again", "--table", "orders")
    assert column(lake, "SELECT is_equal FROM lake.syncs, lake.verify_sync(name)") == [True] * 3

    pglake("sync", *both, "--stop")
    assert column(source, LEFT_ON_SOURCE) == column(lake, "SELECT name FROM lake.syncs") == []
    assert differences(source, lake, "orders") == []
    assert PASSWORD not in cluster.log()


def test_it_follows_the_schema(source, lake, url):
    source.execute("""
        CREATE TYPE mood AS ENUM ('sad', 'glad');
        CREATE TABLE t (id int PRIMARY KEY, n int, s varchar(3), m mood, gone text, a text);
        INSERT INTO t SELECT n, n, 'abc', 'sad', 'x', 'a' FROM generate_series(1, 20) n;
        CREATE TABLE p (id int, day int, PRIMARY KEY (id, day)) PARTITION BY RANGE (day);
        CREATE TABLE p0 PARTITION OF p FOR VALUES FROM (0) TO (10);
        CREATE TABLE p1 PARTITION OF p FOR VALUES FROM (10) TO (20);
        INSERT INTO p SELECT n, n FROM generate_series(0, 19) n""")
    create_sync(lake, url)
    assert_in_step(source, lake, "t", "p")
    copies = "SELECT srrelid, srsublsn FROM pg_subscription_rel ORDER BY 1"
    first_copies = rows(lake, copies)

    source.execute("ALTER TYPE mood ADD VALUE 'calm' BEFORE 'glad'")
    source.execute("""
        INSERT INTO t (id, gone) VALUES (21, 'before');
        ALTER TABLE t ADD at timestamptz DEFAULT now(), ADD tags text[] DEFAULT '{a,"b c"}',
                      ADD nothing int, ALTER s TYPE varchar(9), DROP gone;
        INSERT INTO t (id, s, m, tags) VALUES (22, 'longer', 'calm', '{{a},{b}}');
        CREATE TABLE p2 PARTITION OF p FOR VALUES FROM (20) TO (30);
        UPDATE p SET day = 25 WHERE id = 5; DROP TABLE p1""")
    assert_in_step(source, lake, "t", "p")
    assert rows(lake, copies) == first_copies
    assert column(lake, "SELECT enum_range(NULL::mood)::text") == ["{sad,calm,glad}"]

    source.execute("""
        ALTER TABLE t ALTER n TYPE bigint, ADD drawn float8 DEFAULT random();
        ALTER TABLE t RENAME a TO b; UPDATE t SET n = 1e12 WHERE id = 1;
        CREATE TABLE late AS SELECT 1 AS id, 35 AS day; ALTER TABLE late ADD PRIMARY KEY (id, day);
        ALTER TABLE p ATTACH PARTITION late FOR VALUES FROM (30) TO (40); TRUNCATE p0;
        CREATE TABLE fresh (id int PRIMARY KEY); INSERT INTO fresh VALUES (1)""")
    assert_in_step(source, lake, "t", "p", "fresh")
    assert column(lake, "SELECT table_name FROM iceberg_tables ORDER BY 1") == ["fresh", "p", "t"]

    source.execute("ALTER TYPE mood RENAME VALUE 'sad' TO 'blue'")
    source.execute("""ALTER TABLE t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (id, at);
                      INSERT INTO t (id) VALUES (1); ALTER TABLE fresh RENAME TO renamed;
                      INSERT INTO renamed VALUES (2)""")
    assert_in_step(source, lake, "t", "p", "renamed")
    assert states(lake)["public.fresh"] == "gone" and "dropped or renamed" in errors(lake)


def test_changes_that_arrive_before_or_after_their_columns(source, lake, url):
    source.execute("""
        CREATE TABLE t (id int PRIMARY KEY, n numeric(5, 1), at timestamp(0), s varchar(1));
        CREATE TABLE keyless AS SELECT n, 'old' AS t, json '{}' AS j, n AS gone
        FROM generate_series(1, 5) n; ALTER TABLE keyless REPLICA IDENTITY FULL""")
    create_sync(lake, url, every="1h")
    await_check(lake)
    lake.execute("CREATE UNIQUE INDEX ON keyless (n)")
    source.execute("""
        ALTER TABLE keyless DROP gone; UPDATE keyless SET t = 'new' WHERE n = 1;
        ALTER TABLE t ALTER n TYPE numeric, ALTER at TYPE timestamp, ALTER s TYPE text;
        INSERT INTO t VALUES (1, 1.25, '2020-01-01 00:00:00.5', 'a ')""")
    wait_until(lambda: rows(lake, "TABLE t"))
    source.execute("""DELETE FROM keyless WHERE n = 2; UPDATE keyless SET t = NULL WHERE n = 3;
                      ALTER TABLE keyless ADD added int DEFAULT 5; UPDATE keyless SET n = -n""")
    assert_in_step(source, lake, "t", "keyless")


def test_the_sidecar_parses_a_large_copy(cluster, source, lake, url):
    source.execute(r"""
        CREATE TABLE t (id int PRIMARY KEY, at timestamptz, s text) PARTITION BY HASH (id);
        CREATE TABLE t0 PARTITION OF t FOR VALUES WITH (MODULUS 1, REMAINDER 0);
        INSERT INTO t
        SELECT n, now() - n * interval '1 day', (ARRAY['', NULL, repeat('é', 40000)])[n % 3 + 1]
        FROM generate_series(1, 700) n;
        INSERT INTO t VALUES (701, NULL, E'\t\n'), (702, NULL, '\N')""")
    lake.execute(f"""CREATE TABLE t (s text, at timestamptz, id int PRIMARY KEY) USING iceberg;
                     ALTER DATABASE {lake.info.dbname} SET log_min_messages = debug1""")
    create_sync(lake, url)
    assert_in_step(source, lake, "t")
    assert "the sidecar parsed" in cluster.log()


AWAITED = "SELECT objid::int FROM pg_locks WHERE locktype = 'advisory' AND NOT granted"
APPLY_WORKER = "FROM pg_stat_subscription WHERE relid IS NULL AND pid IS NOT NULL"


@pytest.fixture
def held_copy(source, lake, url):
    """Rows 1 and 2 of table t each wait for the advisory lock of that number."""
    source.execute("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)")
    lake.execute("""
        CREATE FUNCTION pause(id int) RETURNS boolean
        RETURN pg_advisory_xact_lock_shared(id) IS NOT NULL;
        CREATE TABLE t (id int PRIMARY KEY CHECK (pause(id))) USING iceberg;
        SELECT pg_advisory_lock(1), pg_advisory_lock(2)""")
    create_sync(lake, url, every="1h")
    wait_until(lambda: column(lake, AWAITED) == [1])
    source.execute("INSERT INTO t VALUES (2)")


def test_a_worker_that_restarts_while_a_copy_catches_up(source, lake, held_copy):
    lake.execute("SELECT pg_advisory_unlock(1)")
    wait_until(lambda: column(lake, AWAITED) == [2])
    lake.execute(f"SELECT pg_terminate_backend(pid, 10000) {APPLY_WORKER}")
    source.execute("INSERT INTO t VALUES (3)")
    wait_until(lambda: rows(lake, f"SELECT {APPLY_WORKER}"))
    lake.execute("SELECT pg_sleep(0.3), pg_advisory_unlock(2)")
    assert_in_step(source, lake, "t")


def test_a_worker_that_restarts_after_it_has_only_skipped_changes(server, source, lake, held_copy):
    source.execute("INSERT INTO t VALUES (3)")
    [skipped] = column(source, "SELECT pg_current_wal_lsn()")
    confirmed = """SELECT confirmed_flush_lsn >= %s FROM pg_replication_slots
                   WHERE database = current_database() AND slot_name ~ '^pglake'"""
    wait_until(lambda: column(source, confirmed, skipped) == [True])
    end_senders = "SELECT pg_terminate_backend(active_pid, 10000) FROM pg_replication_slots"
    with server.connect("postgres", "postgres") as admin:
        admin.execute(f"ALTER DATABASE {source.info.dbname} ALLOW_CONNECTIONS false")
        admin.execute(f"{end_senders} WHERE slot_name ~ '^pglake'")
        lake.execute("SELECT pg_advisory_unlock(1)")
        wait_until(lambda: column(lake, AWAITED) == [2])
        admin.execute(f"ALTER DATABASE {source.info.dbname} ALLOW_CONNECTIONS true")
    waiting = "SELECT FROM pg_stat_activity WHERE wait_event = 'LogicalSyncStateChange'"
    wait_until(lambda: rows(lake, waiting))
    lake.execute("SELECT pg_advisory_unlock(2)")
    assert_in_step(source, lake, "t")


def test_a_copy_that_has_lost_its_slot_starts_over(source, lake, held_copy):
    """As when the server crashes just after the copy has dropped it."""
    source.execute("""SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots
                      WHERE database = current_database() AND slot_name ~ '_sync_'""")
    lake.execute("SELECT pg_advisory_unlock_all()")
    assert_in_step(source, lake, "t")


def test_what_cannot_be_followed_is_named(server, source, lake, url):
    source.execute("""CREATE TABLE good (id int PRIMARY KEY);
                      CREATE TABLE taken (id int PRIMARY KEY);
                      CREATE TABLE t (id int PRIMARY KEY, n numeric(5, 1));
                      CREATE UNLOGGED TABLE unlogged (id int PRIMARY KEY);
                      CREATE EXTENSION citext; CREATE TABLE typed (id citext PRIMARY KEY)""")
    server.execute("CREATE TABLE others (id int PRIMARY KEY)", source.info.dbname)
    lake.execute("CREATE TABLE taken USING iceberg AS SELECT 7 AS id")
    name = create_sync(lake, url)
    await_check(lake)
    for reason in ("does not own", "exists here, and has rows", "unlogged", "EXTENSION citext"):
        assert reason in errors(lake)

    lake.execute("CREATE EXTENSION citext; ALTER TABLE t ADD CHECK (n < 5)")
    lake.execute("SELECT lake.copy_again(%s, 'taken')", [name])
    create_sync(lake, url, exclude=["others", "unlogged"])
    source.execute("INSERT INTO typed VALUES ('A'); INSERT INTO taken VALUES (1)")
    assert_in_step(source, lake, "typed", "taken")
    source.execute("INSERT INTO t VALUES (1, 9); INSERT INTO good VALUES (1)")
    wait_until(lambda: "--copy-again --table public.t" in errors(lake))
    assert "t_n_check" in errors(lake)
    lake.execute("SELECT lake.copy_again(%s, 't')", [name])
    wait_until(lambda: states(lake)["public.t"] == "stopped")
    assert_in_step(source, lake, "good")
    lake.execute("ALTER TABLE t DROP CONSTRAINT t_n_check")
    lake.execute("SELECT lake.copy_again(%s, 't')", [name])
    assert_in_step(source, lake, "t")
    assert errors(lake) == ""

    # Without its key, the table must leave the publication.
    source.execute("ALTER TABLE good DROP CONSTRAINT good_pkey")
    await_check(lake)
    source.execute("UPDATE good SET id = 2; ALTER TABLE good ADD PRIMARY KEY (id)")
    [publication] = column(source, "SELECT pubname FROM pg_publication")
    source.execute(f"DROP PUBLICATION {publication}; DELETE FROM t")
    wait_until(lambda: "dropped publication" in errors(lake))
    lake.execute("SELECT lake.copy_again(%s)", [name])
    assert_in_step(source, lake, "good", "t", "typed", "taken")


def test_a_source_that_is_not_ready(cluster, server, source, lake, url):
    server.execute("CREATE ROLE plain LOGIN; CREATE ROLE guest LOGIN REPLICATION")
    for address, options, reason in (
        (url.replace("app:", "plain:"), {}, "ALTER ROLE ... REPLICATION"),
        (url.replace("app:", "guest:"), {}, f"GRANT CREATE ON DATABASE {source.info.dbname} TO"),
        (url.replace(PASSWORD, f"p@{PASSWORD}"), {}, "percent-encoded"),
        (f"{PASSWORD} =", {}, "not a valid connection string"),
        (cluster.url(lake.info.dbname), {}, "lake.sync_table"),
        (url, {"tables": ["absent"]}, "has no table absent"),
        (url, {"schemas": ["absent"]}, 'schema "absent" does not exist'),
    ):
        with pytest.raises(psycopg.Error, match=reason) as refusal:
            create_sync(lake, address, **options)
        assert PASSWORD not in str(refusal.value)
    assert column(source, LEFT_ON_SOURCE) == column(lake, "SELECT name FROM lake.syncs") == []


def test_an_archive_keeps_deleted_rows(source, lake, url):
    source.execute("""CREATE TABLE t (id int PRIMARY KEY, v text);
                      INSERT INTO t VALUES (1, 'old'), (2, 'old'), (3, 'old')""")
    name = create_sync(lake, url, keep_deleted=True)
    await_check(lake)
    source.execute("""DELETE FROM t WHERE id = 1; UPDATE t SET v = 'new' WHERE id = 2; TRUNCATE t;
                      INSERT INTO t VALUES (3, 'again'), (4, 'new')""")
    catch_up(source, lake)
    lake.execute("SELECT lake.copy_again(%s, 't')", [name])
    catch_up(source, lake)
    assert rows(lake, "TABLE t ORDER BY 1") == [(1, "old"), (2, "new"), (3, "again"), (4, "new")]
    assert column(lake, "SELECT is_equal FROM lake.verify_sync(%s)", name) == [True]


def test_a_busy_database_of_the_same_server(cluster, lake):
    cluster.execute("CREATE DATABASE bank TEMPLATE template0")
    has_ended = threading.Event()

    def transfer():
        with cluster.connect("bank") as bank:
            for n in count():
                bank.execute(f"""UPDATE debits SET n = n + 1 WHERE id = {n % 50};
                                 UPDATE credits SET n = n + 1 WHERE id = {n % 7}""")
                if has_ended.wait(0.01):
                    return

    with cluster.connect("bank") as bank, ThreadPoolExecutor(1) as pool:
        for table in ("debits", "credits"):
            bank.execute(f"""CREATE TABLE {table} (id int PRIMARY KEY, n int);
                             INSERT INTO {table} SELECT generate_series(0, 999), 0""")
        writer = pool.submit(transfer)
        try:
            name = create_sync(lake, cluster.url("bank"), flush_interval="1s")
            await_check(lake)
            sums = "SELECT (SELECT sum(n) FROM debits), (SELECT sum(n) FROM credits)"
            seen = set()
            wait_until(lambda: seen.update(rows(lake, sums)) or len(seen) > 30)
            assert [pair for pair in seen if pair[0] != pair[1]] == []
            assert column(lake, "SELECT is_equal FROM lake.verify_sync(%s)", name) == [True] * 2
        finally:
            has_ended.set()
        writer.result()
        assert_in_step(bank, lake, "debits", "credits")


def test_random_changes_in_batches(server, source, lake, url):
    """Few keys, so that a batch has many changes of each. The source is itself a subscriber."""
    keys = {"one": "PRIMARY KEY (a)", "two": "PRIMARY KEY (b, a)", "whole": "CHECK (true)"}
    for table, key in keys.items():
        source.execute(f"CREATE TABLE {table} (a numeric, b text, c json, big text, {key})")
    source.execute("ALTER TABLE whole REPLICA IDENTITY FULL")
    create_sync(lake, url, flush_interval="1s")
    await_check(lake)
    server.execute("GRANT EXECUTE ON ALL FUNCTIONS IN SCHEMA pg_catalog TO app", source.info.dbname)
    source.execute("SELECT pg_replication_origin_create('upstream')")
    source.execute("SELECT pg_replication_origin_session_setup('upstream')")
    chance = random.Random(1)
    for step in range(900):
        table, a = chance.choice([*keys]), f"{chance.randrange(12)}.{'0' * chance.randint(1, 2)}"
        big = chance.choice(["NULL", "''", "'='", TOASTED])
        change = chance.choice(
            [
                *[f"INSERT INTO {table} VALUES ({a}, '{step % 2}', '[{step % 3}]', {big})"] * 3,
                f"UPDATE {table} SET c = NULL WHERE a = {a}",
                f"UPDATE {table} SET big = {big} WHERE a <= {a}",
                f"UPDATE {table} SET a = {a} WHERE a = {chance.randrange(12)}",
                f"DELETE FROM {table} WHERE a = {a}",
                f"TRUNCATE {table}" if step % 25 == 0 else "SELECT pg_sleep(0.005)",
            ]
        )
        with suppress(psycopg.errors.UniqueViolation):
            source.execute(change)
    assert_in_step(source, lake, *keys)
    failures = """SELECT apply_error_count FROM pg_stat_subscription_stats
                  JOIN pglake.sync_subscriptions ON oid = subid"""
    assert column(lake, failures) == [0]


def test_a_plain_subscription(source, lake, url):
    table = "CREATE TABLE t (id int PRIMARY KEY, n int, big text) USING {}"
    source.execute(f"{table.format('heap')}; CREATE PUBLICATION p FOR TABLE t")
    source.execute(fill := f"INSERT INTO t SELECT generate_series(1, 300), 0, {TOASTED}")
    lake.execute(table.format("iceberg"))
    lake.execute(f"""CREATE SUBSCRIPTION plain CONNECTION '{url}' PUBLICATION p
                     WITH (streaming = on, two_phase = on)""")
    for change in (
        "SELECT",
        "UPDATE t SET n = 1 WHERE id < 290; UPDATE t SET id = -id, n = 2 WHERE id % 3 = 0",
        "BEGIN; DELETE FROM t WHERE id % 2 = 0; PREPARE TRANSACTION 'even'",
        "COMMIT PREPARED 'even'",
        f"TRUNCATE t; {fill}; UPDATE t SET n = 3",
    ):
        source.execute(change)
        wait_until(lambda: differences(source, lake, "t") == [])
    lake.execute("DROP SUBSCRIPTION plain")


def test_the_guide(cluster, server, lake):
    with server.new_database("shop") as source:
        source.execute("CREATE TABLE orders (id int PRIMARY KEY); INSERT INTO orders VALUES (1)")
    printed = []
    for example in code_blocks(DOCS / "syncing.md", "sql"):
        example = example.replace("postgresql://app:secret@db.example.com/shop", server.url("shop"))
        assert "example.com" not in example
        printed.append(cluster.psql(lake, script=example))
        if column(lake, "SELECT name FROM lake.syncs"):
            await_check(lake)
    assert printed[1] == "public.orders|t|1|0|0|0\n"
    assert printed[-1].endswith("9.50\n")

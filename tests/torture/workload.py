"""The clients. A transaction does the same to a table and to its heap twin."""

import itertools
import random
import re
import threading
import traceback
from contextlib import suppress

import psycopg
import pyarrow as pa
from pyiceberg.exceptions import CommitFailedException
from support.indexes import BY_INDEX
from support.readers import S3_PROPERTIES

#: The tables that change, and their options.
CHANGING = {
    "plain": "",
    "parted": "WITH (partition_by = 'bucket(3, id)', sort_by = 'id')",
    "buffered": "WITH (flush_interval = '2s')",
    "keyed": "WITH (partition_by = 'bucket(2, id)')",
    "keyed_buffered": "WITH (flush_interval = '2s')",
}
KEYED = ["keyed", "keyed_buffered"]
#: All writers change the same few rows of these, and keep the sum of the amounts at zero.
CONTESTED = {"accounts": "", "accounts_buffered": "WITH (flush_interval = '2s')"}
ACCOUNTS = 6
TWINS = [*CHANGING, *CONTESTED, "archive"]
#: One for each index of a keyed table.
LOOKUPS = ["writer >= 0", "amount % 10 = 3", "note = md5('7')"]
#: Each transaction adds this many rows to a journal, under its name.
BATCH_ROWS = 3
JOURNALS = ["journal", "open_journal"]
#: A pipeline fills this from the first journal.
COPY = "journal_copy"
ROLLUP = "SELECT writer, count(*), sum(amount), max(id) FROM parted GROUP BY 1"

#: What a fault may cause: a lost connection or store, a conflict, a cancel, a full disk.
_EXPECTED = re.compile(
    r"(None|08...|40001|40P01|57...|53100) .*|58030 .*(the object store failed|File too large).*",
    re.DOTALL,
)


def create_tables(db):
    columns = "(writer int, id int, amount int, note text)"
    db.execute("CREATE SCHEMA heap; CREATE EXTENSION amcheck")
    for table in TWINS:
        options = (CHANGING | CONTESTED).get(table, "")
        db.execute(f"CREATE TABLE {table} {columns} USING iceberg {options}")
        db.execute(f"CREATE TABLE heap.{table} {columns}")
    for schema in ("public", "heap"):
        for table in [*KEYED, *CONTESTED]:
            db.execute(f"""ALTER TABLE {schema}.{table} ADD PRIMARY KEY (writer, id);
                           CREATE INDEX ON {schema}.{table} ((amount % 10));
                           CREATE INDEX ON {schema}.{table} USING hash (note)""")
        for table in CONTESTED:
            db.execute(f"INSERT INTO {schema}.{table} SELECT 0, generate_series(1, {ACCOUNTS}), 0")
        db.execute(f"""INSERT INTO {schema}.archive
                       SELECT n % 7, n, n % 1000, 'row ' || n FROM generate_series(1, 50000) n""")
    for journal in [*JOURNALS, COPY]:
        db.execute(f"CREATE TABLE {journal} (batch text, part int) USING iceberg")
    command = f"INSERT INTO {COPY} TABLE new_rows"
    db.execute(f"SELECT lake.create_pipeline('copy', 'journal', '{command}', every => '1s')")
    db.execute(f"SELECT lake.create_rollup('totals', '{ROLLUP}', every => '1s')")


class Client(threading.Thread):
    """Takes one step after another, and connects again whenever it must."""

    pause = 0.1

    def __init__(self, cluster, report, number):
        super().__init__(daemon=True)
        self.cluster, self.report, self.number = cluster, report, number
        self.chance = random.Random(f"{report.seed} {type(self).__name__} {number}")
        self.stopped = threading.Event()
        self.successes = 0
        self._batches = itertools.count()

    def run(self):
        while not self.stopped.wait(0.1):
            try:
                with self.cluster.connect(application_name="torture") as self.db:
                    while not self.db.closed and not self.stopped.wait(self._pause()):
                        self._try_step()
            except psycopg.Error as error:
                self.note(error)
            except Exception:
                self.report.findings.append(traceback.format_exc())

    def _pause(self):
        return self.chance.uniform(0, 2 * self.pause)

    def _try_step(self):
        try:
            self.report.steps[self.step()] += 1
            self.successes += 1
        except psycopg.Error as error:
            self.note(error)
            if self.db.info.transaction_status != psycopg.pq.TransactionStatus.IDLE:
                self.db.execute("ROLLBACK")

    def note(self, error):
        text = f"{error.sqlstate} {error.diag.message_primary or 'no connection'}"
        if _EXPECTED.fullmatch(f"{text} {error.diag.message_detail}"):
            self.report.errors[re.sub(r'"[^"]*"', "...", text)] += 1
        else:
            self.report.findings.append(f"{type(self).__name__}: {error.sqlstate} {error}")

    def new_batch(self):
        return f"{type(self).__name__}-{self.number}-{next(self._batches)}"

    def add_to(self, journal, batch):
        self.db.execute(f"INSERT INTO {journal} SELECT '{batch}', generate_series(1, {BATCH_ROWS})")

    def compare(self, table, query):
        ours, heaps = (
            sorted(self.db.execute(query.format(f"{schema}.{table}")).fetchall())
            for schema in ("public", "heap")
        )
        if ours != heaps:
            self.report.findings.append(
                f"wrong answer: {query.format(table)}: {ours[:3]} is not {heaps[:3]}"
            )


class Writer(Client):
    """Others' commits cannot come between the twins: its rows are its own, or it locks them."""

    pause = 0.25

    def step(self):
        db, chance, batch = self.db, self.chance, self.new_batch()
        self.finish_prepared()
        level = chance.choice(["READ COMMITTED"] * 4 + ["REPEATABLE READ", "SERIALIZABLE"])
        ending = chance.choice(["commit"] * 8 + ["prepared commit", "rollback"])
        # It uses a temporary table, after which Postgres refuses to prepare.
        self.may_ingest = ending != "prepared commit"
        db.execute(f"BEGIN ISOLATION LEVEL {level}")
        self.report.rolled_back.add(batch)
        # In one order, or most of the time would go to deadlocks.
        for number, table in enumerate(sorted(chance.choices([*CHANGING], k=chance.randint(1, 4)))):
            change = self.in_savepoint if chance.random() < 0.5 else self.change
            change(table, f"{batch}-{number}")
        if chance.random() < 0.4:
            self.transfer(chance.choice([*CONTESTED]))
        self.add_to("journal", batch)
        if ending == "rollback":
            db.execute("ROLLBACK")
            return ending
        self.report.rolled_back.remove(batch)
        if ending == "commit":
            db.execute("COMMIT")
        else:
            db.execute(f"PREPARE TRANSACTION '{batch}'")
            # From here on it has to be committed, whatever happens.
            self.report.acknowledged.add(batch)
            self.stopped.wait(self._pause() / 4)
            self.finish_prepared()
        self.report.acknowledged.add(batch)
        return ending

    def finish_prepared(self):
        query = f"SELECT gid FROM pg_prepared_xacts WHERE gid LIKE 'Writer-{self.number}-%'"
        for (name,) in self.db.execute(query).fetchall():
            self.db.execute(f"COMMIT PREPARED '{name}'")

    def transfer(self, table):
        amount, pair = self.chance.randrange(100), self.chance.sample(range(1, ACCOUNTS + 1), 2)
        for account, change in zip(sorted(pair), (amount, -amount), strict=True):
            update = (
                f"UPDATE {table} SET amount = amount + {change} WHERE writer = 0 AND id = {account}"
            )
            upsert = f"""INSERT INTO {table} AS t VALUES (0, {account}, {change})
                ON CONFLICT (writer, id) DO UPDATE SET amount = t.amount + excluded.amount"""
            self.db.execute(self.chance.choice([update, upsert]))
            self.db.execute(update.replace(table, f"heap.{table}"))

    def in_savepoint(self, table, name):
        """The transaction goes on after an error."""
        self.db.execute("SAVEPOINT attempt")
        try:
            self.change(table, name)
            if self.chance.random() < 0.7:
                return
        except psycopg.Error as error:
            if self.db.closed:
                raise
            self.note(error)
        self.db.execute("ROLLBACK TO attempt")

    def change(self, table, name):
        chance, me = self.chance, self.number
        start, salt = chance.randrange(2000), chance.randrange(1000)
        span = f"{start} AND {start + chance.choice([0, 5, 50, 500])}"
        mine = f"writer = {me} AND id BETWEEN {span}"
        rows = f"""SELECT {me} AS writer, id, {salt} AS amount, md5(id::text) AS note
                   FROM generate_series({span.replace(" AND", ",")}) id"""
        insert = f"INSERT INTO {{0}} {rows}"
        statement = chance.choice([
            insert,
            f"INSERT INTO {{0}} VALUES ({me}, {start}, {salt}, '{name}')",
            f"INSERT INTO {{0}} SELECT {me}, id, amount, note FROM archive WHERE id BETWEEN {span}",
            f"UPDATE {{0}} SET amount = (amount + {salt}) % 1000 WHERE {mine}",
            f"DELETE FROM {{0}} WHERE {mine}",
            f"DELETE FROM {{0}} WHERE writer = {me} AND (id + amount) % 3 = {salt % 3}",
            f"""MERGE INTO {{0}} t USING ({rows}) s ON t.writer = {me} AND t.id = s.id
                WHEN MATCHED AND t.amount % 2 = 0 THEN DELETE
                WHEN MATCHED THEN UPDATE SET note = '{name}'
                WHEN NOT MATCHED THEN INSERT VALUES (s.writer, s.id, s.amount, s.note)""",
        ])  # fmt: skip
        if table in KEYED and statement.startswith("INSERT"):
            action = chance.choice(["NOTHING", "UPDATE SET amount = excluded.amount"])
            statement += f" ON CONFLICT (writer, id) DO {action}"
        if statement == insert and self.may_ingest:
            self.db.execute("SELECT lake.ingest(%s, %s, %s)", [table, name, rows])
        else:
            self.db.execute(statement.format(table))
        self.db.execute(statement.format(f"heap.{table}"))
        if chance.random() < 0.2:
            self.compare(table, f"SELECT count(*), sum(amount) FROM {{}} WHERE writer = {me}")


class Reader(Client):
    pause = 0.12

    def step(self):
        chance, start = self.chance, self.chance.randrange(2000)
        table = chance.choice(TWINS)
        queries = [
            "SELECT writer, count(*), sum(id), sum(amount), max(note) FROM {} GROUP BY 1",
            f"SELECT * FROM {{}} WHERE id BETWEEN {start} AND {start + 50}",
            # Postgres computes this, from a stream of all the rows.
            "SELECT count(*), sum(hashtext(t::text)) FROM {} t",
        ]
        self.db.execute("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")
        if table in [*KEYED, *CONTESTED] and chance.random() < 0.6:
            self.db.execute(BY_INDEX.replace("SET ", "SET LOCAL "))
            queries = [f"SELECT writer, id, amount FROM {{}} WHERE {where}" for where in LOOKUPS]
        self.compare(table, chance.choice(queries))
        if chance.random() < 0.1:
            # Its files must outlast the commits and the VACUUM that come meanwhile.
            self.stopped.wait(1)
            self.compare(table, chance.choice(queries))
        if chance.random() < 0.2:
            self.check_journal()
        self.db.execute("COMMIT")
        return "read"

    def check_journal(self):
        journal = self.chance.choice([*JOURNALS, COPY])
        query = f"SELECT batch FROM {journal} GROUP BY 1 HAVING count(*) <> {BATCH_ROWS}"
        if broken := self.db.execute(query).fetchall():
            self.report.findings.append(f"{journal} has batches in part or twice: {broken[:3]}")


class Vacuumer(Client):
    pause = 0.7

    def step(self):
        if self.chance.random() < 0.1:
            how = self.chance.choice(["", "CONCURRENTLY"])
            self.db.execute(f"REINDEX INDEX {how} {self.chance.choice([*KEYED, *CONTESTED])}_pkey")
            return "reindex"
        full = "(FULL)" if self.chance.random() < 0.2 else ""
        self.db.execute(f"VACUUM {full} {self.chance.choice([*TWINS, *JOURNALS, COPY])}")
        return "vacuum"


class RestWriter(Client):
    """pyiceberg and Postgres take turns on one table."""

    pause = 0.6

    def __init__(self, cluster, report, rest):
        super().__init__(cluster, report, 0)
        own_keys = {"header.X-Iceberg-Access-Delegation": "", **S3_PROPERTIES}
        self._catalog = rest.pyiceberg("postgres", **own_keys)

    def step(self):
        batch = self.new_batch()
        self.add_to("open_journal", batch)
        self.report.acknowledged.add(batch)
        batch = self.new_batch()
        parts = pa.array(range(BATCH_ROWS), pa.int32())
        # It also fails on files that VACUUM, which has no retention here, takes from under it.
        with suppress(Exception):
            try:
                table = self._catalog.load_table("public.open_journal")
                table.append(pa.table({"batch": [batch] * BATCH_ROWS, "part": parts}))
            except CommitFailedException:
                self.report.rolled_back.add(batch)
                raise
            self.report.acknowledged.add(batch)
            return "REST commit"
        raise psycopg.OperationalError

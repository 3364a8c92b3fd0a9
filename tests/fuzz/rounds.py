"""A round: the life of a random table, and then large queries. Its seed fixes every statement."""

import re
from collections import Counter
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from random import Random

from support import random_documents
from support.indexes import index_faults
from support.plans import IN_WORKERS, WITH_WORKERS
from support.random_joins import random_join
from support.random_queries import (
    OPAQUE,
    many_rows,
    random_change,
    random_query,
    random_ranking,
    random_reduction,
    random_repeats,
    tables,
)
from support.readers import assert_pyiceberg_reads_every_table
from support.twins import Twins, outcome

from fuzz.column_types import TYPES
from fuzz.keyed_tables import CONDITIONS, KeyedTables
from fuzz.tables import LakeOnly, RandomTable

ROUND, LARGE_QUERIES, REDUCTIONS, REPEATED, WITH_KEYS = 200, 50, 25, 10, 120
RANKINGS, JOINS, SHAPES, RUNS_OF_A_SHAPE = 5, 10, 4, 8
#: For a database, before its first round.
SETUP = f"{TYPES}{OPAQUE}; ALTER FUNCTION public.opaque PARALLEL SAFE; CREATE EXTENSION amcheck"
#: The plan of each statement comes as a notice.
EXPLAINING = """LOAD 'auto_explain'; SET auto_explain.log_min_duration = 0;
    SET auto_explain.log_analyze = on; SET auto_explain.log_timing = off;
    SET auto_explain.log_level = notice"""
BUILD_COPIES = LakeOnly("SELECT FROM lake_engine.cache_status(wait => true)")
#: For the large statements, which have three tables.
VARIANTS = [
    LakeOnly("SET pg_lake_table.enable_full_query_pushdown = off; SET enable_nestloop = off"),
    LakeOnly("ALTER TABLE r SET ACCESS METHOD heap"),
    LakeOnly("ALTER TABLE q SET (partition_by = 'b')"),
    "CREATE TABLE q2 () INHERITS (q); INSERT INTO q2 SELECT * FROM r",
    "ALTER TABLE p RENAME TO p2; CREATE VIEW p WITH (security_barrier) AS TABLE p2",
    "DELETE FROM p WHERE i = 1; INSERT INTO p SELECT * FROM r",
]
_FORCED = """SELECT set_config(name, 'on', false) FROM pg_settings
    WHERE name IN ('debug_parallel_query', 'force_parallel_mode')"""
#: For two rounds in five.
PARALLEL = [WITH_WORKERS, IN_WORKERS, f"{WITH_WORKERS}; {_FORCED}"]
_AS_ICEBERG = "SET default_table_access_method = iceberg; SET pglake.small_table_rows = 0"
#: The extension's own statements name its catalog or Postgres's.
_USERS_PLAN = re.compile(r"(?!.*\bpg(lake\.|_)).*Query Text", re.DOTALL)
_SCAN_OF_MANY = re.compile(r"Iceberg Scan\) on many")
_WORK_IN_POSTGRES = re.compile(r"Aggregate|WindowAgg|Join  |Nested Loop|Sort  |SetOp|SubPlan")


class Difference(AssertionError):
    """The text says what differed. `script` has the statements that lead up to it."""

    script = ""


class Round:
    def __init__(self, twins, seed):
        self.twins, self.seed, self.random = twins, seed, Random(f"round {seed}")
        self.counts, self._script, self._plans = Counter(), [], []
        twins.lake.add_notice_handler(lambda notice: self._plans.append(notice.message_primary))
        twins.lake.execute(EXPLAINING)

    def play(self, *, native):
        pick = self.random.choice
        self._must(f"SET TimeZone = '{pick(['UTC', 'America/New_York', 'Asia/Kathmandu'])}'")
        self._must(f"SET plan_cache_mode = {pick(['auto', 'force_generic_plan'])}")
        # By default, the sidecar would hand back nearly every query of tables as small as these.
        small = 1000 if self.random.random() < 0.1 else 0
        self._must(LakeOnly(f"SET pglake.small_table_rows = {small}"))
        if self.seed % 5 in (0, 2):
            self._must(LakeOnly(pick(PARALLEL)))
        self._change_a_table(native)
        if self.seed % 4 in (1, 2):
            self._change_keyed_tables(native)
        self._run_large_queries(native)
        if self.seed % 4 == 0:
            self._look_into_documents(native)
        self._run_reductions()
        for number in range(RANKINGS):
            self._count(random_ranking(f"{self.seed} {number}"))
        for number in range(JOINS):
            self._count(random_join(f"{self.seed} {number}"))
        if native:
            self._repeat_with_other_constants()
            self._read_derived_columns()
        assert_pyiceberg_reads_every_table(self.twins.lake)

    def _follow(self, table, statements, native):
        for statement in table.start():
            self._must(statement)
        for number in range(statements):
            if native and number % 60 == 20:
                self._must(BUILD_COPIES)
            if self._count(table.statement()) and (rollback := table.recover()):
                self._must(rollback)

    def _change_a_table(self, native):
        self._follow(RandomTable(self.seed), ROUND - LARGE_QUERIES - REDUCTIONS, native)
        self._must("COMMIT")
        self._must("SELECT * FROM t")

    def _change_keyed_tables(self, native):
        self._follow(keyed := KeyedTables(self.seed), WITH_KEYS, native)
        self._count("COMMIT")  # a deferred key may fail it
        for statement in [*keyed.finish(), "RESET enable_seqscan"]:
            self._must(statement)
        for table, conditions in CONDITIONS.items():
            self._must(f"TABLE {table}")
            if faults := list(index_faults(self.twins.lake, table, conditions)):
                raise self._difference(f"TABLE {table}", "\n".join(faults))

    def _run_large_queries(self, native):
        self._must(tables(self.seed))
        self._must(many_rows())
        for variant in self.random.sample(VARIANTS, self.random.randrange(3)):
            self._must(variant)
        for number in range(LARGE_QUERIES):
            if native and number == 10:
                self._must(BUILD_COPIES)
            seed, opacity = f"{self.seed} {number}", number % 3 * 0.03
            if number % 10 == 4:
                self._must("BEGIN")
                if not self._count(random_change(seed, opacity)):
                    self._must("TABLE q")
                self._must("ROLLBACK")
            elif number % 20 == 9:
                query = random_query(seed, opacity)
                self._count(f"CREATE TABLE made{number} AS {query}; TABLE made{number}")
            else:
                self._count(random_query(seed, opacity))

    def _run_reductions(self):
        self._must(
            LakeOnly("RESET pg_lake_table.enable_full_query_pushdown; RESET enable_nestloop")
        )
        for number in range(REDUCTIONS):
            if not self._count(random_reduction(f"{self.seed} {number}")):
                self.counts["reducible"] += 1
                self.counts["reduced"] += not _SCAN_OF_MANY.search("".join(self._plans))

    def _repeat_with_other_constants(self):
        """The sidecar keeps the SQL of such a query while native copies have all its rows."""
        self._must(BUILD_COPIES)
        for number in range(SHAPES):
            for query in random_repeats(f"{self.seed} {number}", RUNS_OF_A_SHAPE):
                self._count(query)

    def _read_derived_columns(self):
        """An expression that comes again gets a column of a copy, beside which new rows lack it."""
        queries = [random_reduction(f"{self.seed} again {n}", opacity=0) for n in range(REPEATED)]
        for between in (BUILD_COPIES, BUILD_COPIES, "UPDATE many SET i = 3 WHERE i = 2", "SELECT"):
            for query in queries:
                self._count(query)
            self._must(between)

    def _look_into_documents(self, native):
        """The same queries from Parquet, and then from derived columns beside newer rows."""
        self._must(f"CREATE TABLE docs AS {random_documents.rows(self.seed, 3000)}")
        queries = [random_documents.query(f"{self.seed} {number}") for number in range(15)]
        for query in queries:
            self._count(query)
        if native:
            self._must(BUILD_COPIES)
            self._must("UPDATE docs SET id = -id WHERE id % 100 = 7")
            for query in queries:
                self._count(query)

    def _must(self, statement):
        if (result := self._compare(statement)).sqlstate:
            raise self._difference(statement, result.message)

    def _count(self, statement):
        """Returns whether the statement failed."""
        result = self._compare(statement)
        self.counts["statements"] += 1
        if result.sqlstate:
            self.counts["failed"] += 1
        elif plans := "".join(filter(_USERS_PLAN.match, self._plans)):
            self.counts["planned"] += 1
            self.counts["empty"] += (result.tag or "").endswith(" 0")
            self.counts[_place(plans)] += 1
            self.counts["shared"] += "Parallel Custom Scan" in plans
        return bool(result.sqlstate)

    def _compare(self, statement):
        self._plans.clear()
        actual = outcome(self.twins.lake, statement)
        if isinstance(statement, LakeOnly):
            if actual.sqlstate:
                raise self._difference(statement, actual.message)
        elif "out_of_range_values" in actual.message and statement.startswith(("UPDATE", "ALTER")):
            self.counts["refused"] += 1  # a converted value that Iceberg cannot hold
        else:
            expected = outcome(self.twins.heap, statement)
            if expected != actual and not self._is_up_to_the_plan(statement, expected, actual):
                raise self._difference(statement, _contrast(expected, actual))
        self._script.append(statement)
        return actual

    def _is_up_to_the_plan(self, statement, expected, actual):
        if "FULL JOIN is only supported" in expected.message:  # once it has folded the key away
            return True
        errors = {(side.sqlstate or "")[:2] for side in (expected, actual)}
        if errors <= {"22", "23"} and statement.startswith(("UPDATE t", "ALTER")):
            return True  # several rows cannot be converted, and each side has met another first
        if replace(actual, columns=expected.columns) != expected:
            return False
        # Once it has folded constants, heap may know a type modifier that the query does not state.
        if statement.startswith("CREATE"):
            statement = statement.partition(" AS ")[2].rpartition("; TABLE")[0]
        connection = self.twins.heap.pgconn
        connection.prepare(b"", statement.encode())
        stated = connection.describe_prepared(b"")
        return all(
            ours in (heaps, (*heaps[:2], stated.fmod(n)))
            for n, (ours, heaps) in enumerate(zip(actual.columns, expected.columns, strict=True))
        )

    def _difference(self, statement, text):
        difference = Difference(f"seed {self.seed}: {statement}\n{text}")
        difference.script = ";\n".join([SETUP, _AS_ICEBERG, *self._script, statement])
        return difference


def _place(plans):
    if "Run in Postgres Because Of" in plans:
        return "handed back"
    if "Query Pushdown" in plans:
        return "in part" if _WORK_IN_POSTGRES.search(plans) else "whole"
    return "scans" if "Iceberg Scan" in plans else "no scan"


def _contrast(expected, actual):
    def side(name, own, other):
        rows = list((Counter(own.rows) - Counter(other.rows)).elements())
        columns = own.columns if own.columns != other.columns else ""
        return f"{name}: {own.sqlstate or own.tag} {own.message}{columns} rows of its own: {rows}"

    return f"{side('heap', expected, actual)}\n{side('Iceberg', actual, expected)}"


@contextmanager
def _cache_size(cluster, size):
    cluster.execute(f"ALTER SYSTEM SET pg_lake_engine.max_cache_size = '{size}'")
    cluster.execute("SELECT pg_reload_conf()")
    try:
        yield
    finally:
        cluster.execute("ALTER SYSTEM RESET pg_lake_engine.max_cache_size")
        cluster.execute("SELECT pg_reload_conf()")


def play(cluster, database, seed):
    """Returns counts of what the statements did. Every third round has native copies."""
    native = seed % 3 == 0
    with ExitStack() as cleanup:
        cleanup.enter_context(_cache_size(cluster, "1GB" if native else "0"))
        cluster.execute("DROP SCHEMA IF EXISTS iceberg, heap CASCADE", database=database)
        game = Round(Twins(lambda: cleanup.enter_context(cluster.connect(database))), seed)
        game.play(native=native)
        return game.counts

"""Every function and view of the extension, as found in the catalog, keeps strangers out."""

import re
from typing import NamedTuple

import psycopg
import pytest
from psycopg import sql
from support.queries import column

INTRUDERS = ["guard_stranger", "guard_columns", "guard_policed"]
SETUP = """
GRANT CREATE ON SCHEMA public TO guard_owner;
GRANT USAGE ON FOREIGN DATA WRAPPER iceberg_catalog TO guard_owner;
CREATE SCHEMA open;
GRANT ALL ON SCHEMA open TO PUBLIC;
SET ROLE guard_owner;
CREATE TABLE t (id int, note text) USING iceberg WITH (partition_by = 'note');
INSERT INTO t VALUES (1, 'hidden-1'), (2, 'hidden-2');
DELETE FROM t WHERE id = 2;
RESET ROLE;
SET pg_lake_iceberg.max_snapshot_age = 0;
VACUUM FULL t;
SET ROLE guard_owner;
SELECT lake_iceberg.create_tag('t', 'hidden-tag');
CREATE TABLE gone USING iceberg AS SELECT 1 AS id;
DROP TABLE gone;
CREATE TABLE heap (id int);
CREATE SERVER other FOREIGN DATA WRAPPER iceberg_catalog OPTIONS (rest_endpoint 'http://127.0.0.1:1');
CREATE USER MAPPING FOR guard_owner SERVER other OPTIONS (token 'hidden-token');
SELECT lake.create_pipeline('p', 't', every => '1 year');
SELECT lake.create_rollup('r', 'SELECT note, count(*) FROM t GROUP BY 1', every => '1 year');
SELECT lake.ingest('t', 'hidden-batch', 'SELECT 3 AS id');
ALTER TABLE t ENABLE ROW LEVEL SECURITY;
CREATE POLICY few ON t TO guard_policed USING (id > 100);
CREATE POLICY whole ON t TO guard_columns USING (true);
GRANT SELECT (id) ON t TO guard_columns;
GRANT SELECT ON t TO guard_policed;
RESET ROLE
"""
#: A value of the table, or the name of one of its files.
LEAK = re.compile(r"hidden|\.parquet|\.avro|\.metadata\.json")

BATCH = """{"id": "b", "query": "SELECT 1 AS id", "mode": "append", "key": null, "order_by": null,
"delete_flag": null, "root_id": null, "children": [], "add_columns": false}"""
UUID = "00000000-0000-0000-0000-000000000001"
FILE = "<the table's metadata file>"
BUCKET = "s3://nowhere"

#: The leading arguments of a call that only others may make. A regclass is the table t.
REFUSED = {
    "lake.allow_url": ["http://127.0.0.1:1"],
    "lake.allowed_urls": [],
    "lake.attach_catalog": ["other"],
    "lake.copy_again": ["s"],
    "lake.create_endpoint": ["r", "e"],
    "lake.create_rollup": ["r2", "SELECT count(*) FROM t"],
    "lake.create_sync": ["host=127.0.0.1 port=1"],
    "lake.credentials": [],
    "lake.disallow_url": ["http://127.0.0.1:1"],
    "lake.drop_credentials": [BUCKET],
    "lake.drop_pipeline": ["p"],
    "lake.drop_sync": ["s"],
    "lake.ingest": ["t", "b", "SELECT 1 AS id"],
    "lake.mirror": ["t", "other"],
    "lake.pause_pipeline": ["p"],
    "lake.refresh_rollup": ["r"],
    "lake.refresh_table": ["t"],
    "lake.reset_pipeline": ["p", "true"],
    "lake.resume_pipeline": ["p"],
    "lake.retry_files": ["p"],
    "lake.run_pipeline": ["p"],
    "lake.set_credentials": [BUCKET],
    "lake.stop_tiering": ["t"],
    "lake.sync_table": ["t", "twin"],
    "lake.test_connection": ["other"],
    "lake.tier_partitions": ["t", "1 day"],
    "lake.unmirror": ["t"],
    "lake.unsync_table": ["t"],
    "lake.verify_sync": ["s"],
    "lake_engine.adopt_files": [],
    "lake_engine.cache_status": [],
    "lake_engine.flush_deletion_queue": ["t"],
    "lake_engine.fork_files": ["t"],
    "lake_file.exists": [FILE],
    "lake_file.list": [FILE],
    "lake_file.preview": [FILE],
    "lake_file.size": [FILE],
    "lake_file_cache.add": [FILE],
    "lake_file_cache.list": [],
    "lake_file_cache.remove": [FILE],
    "lake_iceberg.add_files": ["t", FILE],
    "lake_iceberg.branches": ["t"],
    "lake_iceberg.clone_schema": ["public", "open"],
    "lake_iceberg.clone_table": ["t", "open.clone"],
    "lake_iceberg.commit_table": ["public", "t", "[]", "[]"],
    "lake_iceberg.create_branch": ["t", "b"],
    "lake_iceberg.create_tag": ["t", "tag"],
    "lake_iceberg.data_file_stats": [FILE],
    "lake_iceberg.drop_branch": ["t", "b"],
    "lake_iceberg.drop_tag": ["t", "hidden-tag"],
    "lake_iceberg.files": [FILE],
    "lake_iceberg.find_all_referenced_files": [FILE],
    "lake_iceberg.find_tables": [FILE],
    "lake_iceberg.flush": ["t"],
    "lake_iceberg.force_push_object_store_catalog": [],
    "lake_iceberg.lend_credentials": ["t"],
    "lake_iceberg.list_object_store_tables": ["postgres"],
    "lake_iceberg.metadata": [FILE],
    "lake_iceberg.new_location": ["public", "u", UUID],
    "lake_iceberg.publish_branch": ["t", "b"],
    "lake_iceberg.recover_tables": [FILE],
    "lake_iceberg.register_table": ["public", "u", FILE],
    "lake_iceberg.rollback_to_snapshot": ["t", "1"],
    "lake_iceberg.rollback_to_tag": ["t", "hidden-tag"],
    "lake_iceberg.rollback_to_timestamp": ["t", "infinity"],
    "lake_iceberg.snapshots": [FILE],
    "lake_iceberg.tags": [FILE],
    "pglake_internal.ingest_loading": ["t", BATCH],
    "pglake_internal.ingest_receipt": ["t", BATCH, "1"],
    "pglake_internal.ingest_staging": ["t", BATCH],
    "pglake_internal.inspect": ["metadata", FILE],
    "pglake_internal.lend_new_location": [BUCKET],
    "pglake_internal.restore_state": ["receipts", "public.t", "[]"],
    "pglake_internal.set_namespace_property": ["public", "a", "b"],
    "pglake_internal.start_purge": ["t", "1 second"],
    "pglake_internal.swap_metadata": ["public", "t", FILE, FILE],
}
#: These may succeed, or fail in another way, but show and change nothing of others.
HARMLESS = {
    "lake.create_pipeline": ["mine", "t", "{}"],
    "lake.describe_rollup": ["r"],
    "lake.detach_catalog": ["other"],
    "lake.finish_restore": [],
    "lake.version": [],
    "lake_iceberg.at": [None, None],
    "lake_iceberg.changes": [None, None, None],
    "lake_iceberg.deleted_rows": [None, None, None],
    "lake_iceberg.inserted_rows": [None, None, None],
    "lake_iceberg.restore_table": ["gone"],
    "lake_iceberg.table_size": ["t"],
    "lake.map_entry": [None, None],
    "pg_catalog.to_postgres": [None],
    "pglake_internal.change_namespace": [],
    "pglake_internal.change_table": [],
    "pglake_internal.changed_rows": [None, None, None, "9"],
    "pglake_internal.check_identifier": ["other", "{a}"],
    "pglake_internal.clear_for_copy": [],
    "pglake_internal.continue_purge": [],
    "pglake_internal.dump_state": [],
    "pglake_internal.keep_twin": [],
    "pglake_internal.log_tiered_row": [],
    "pglake_internal.login_stamp": [],
    "pglake_internal.namespace_location": ["public"],
    "pglake_internal.pipeline_dump_queries": [],
    "pglake_internal.replace_kept_row": [],
    "pglake_internal.requests": [],
    "pglake_internal.state_by_name": [],
}
#: By type. None of them is a URL.
ODD_VALUES = {
    "regclass": ["0", "heap", "pg_roles"],
    "text": ["", "{}", "' \" \\ %s", "9" * 5000],
    "json": ["null", "[{}]"],
    "jsonb": ["null", "[1]"],
    "text[]": ["{NULL}", "{{a}}"],
}

_MEMBERS = """
SELECT objid FROM pg_depend JOIN pg_extension e ON e.oid = refobjid
WHERE deptype = 'e' AND classid = '{}'::regclass AND extname = 'pglake'
"""
FUNCTIONS = f"""
SELECT pronamespace::regnamespace || '.' || proname, proargtypes::regtype[]::text[],
       provariadic <> 0, prorettype = 'record'::regtype AND proargmodes IS NULL
FROM pg_proc WHERE oid IN ({_MEMBERS.format("pg_proc")}) AND prokind <> 'p'
"""
RELATIONS = f"""
SELECT oid::regclass::text FROM pg_class
WHERE oid IN ({_MEMBERS.format("pg_class")}) AND relkind IN ('r', 'v')
"""


class Function(NamedTuple):
    name: str
    types: list[str]
    is_variadic: bool
    needs_columns: bool

    def usual_arguments(self, db):
        version = db.execute("SELECT metadata_location FROM iceberg_tables").fetchone()[0]
        by_type = {"text": version, "regclass": "t"}
        given = zip((REFUSED | HARMLESS)[self.name], self.types, strict=False)
        return [by_type[type_] if value == FILE else value for value, type_ in given]

    def call(self, arguments):
        cast = [
            f"{sql.quote(value)}::{type_.replace('anyelement', 't')}"
            for value, type_ in zip(arguments, self.types, strict=False)
        ]
        if self.is_variadic:
            cast[-1] = f"VARIADIC {cast[-1]}"
        columns = "(a text)" if self.needs_columns else ""
        return f"SELECT f::text FROM {self.name}({', '.join(cast)}) f {columns}"


@pytest.fixture(scope="module")
def db(cluster, new_database):
    for role in INTRUDERS:
        cluster.execute(f"CREATE ROLE {role}")
    cluster.execute("CREATE ROLE guard_owner IN ROLE lake_read_write")
    with new_database() as name, cluster.connect(name) as db:
        for statement in SETUP.split(";\n"):
            db.execute(statement)
        db.execute("SET pg_lake_iceberg.object_store_catalog_location_prefix = '/nowhere'")
        yield db


def functions(db):
    found = [Function(*row) for row in db.execute(FUNCTIONS)]
    return [function for function in found if not function.name.startswith("pglake.")]


def outcome(db, role, statement):
    """The SQLSTATE, if any, and all that the role is told."""
    with db.transaction(force_rollback=True):
        db.execute(f"SET LOCAL ROLE {role}")
        try:
            cursor = db.execute(statement)
        except psycopg.Error as error:
            return error.sqlstate, str(error)
        return None, str(cursor.description and cursor.fetchall())


def test_each_function_has_a_case(db):
    assert {function.name for function in functions(db)} == REFUSED.keys() | HARMLESS.keys()


@pytest.mark.parametrize("role", INTRUDERS)
def test_functions(db, role):
    for function in functions(db):
        statement = function.call(function.usual_arguments(db))
        state, told = outcome(db, role, statement)
        assert state == "42501" or function.name in HARMLESS, (statement, told)
        assert not LEAK.search(told), statement
    assert outcome(db, role, "SELECT pglake.load_package()")[0] == "42501"
    assert column(db, f"SELECT has_schema_privilege('{role}', 'pglake', 'USAGE')") == [False]


@pytest.mark.parametrize("role", INTRUDERS)
def test_views_and_tables(db, role):
    shown = {}
    for name in column(db, RELATIONS):
        shown[name] = outcome(db, "postgres", f"SELECT t::text FROM {name} t")[1]
        assert not LEAK.search(outcome(db, role, f"SELECT t::text FROM {name} t")[1]), name
        # A cheap condition runs as early as it can, and its error would quote a row.
        for attribute in db.execute(f"SELECT * FROM {name} LIMIT 0").description:
            peek = f'SELECT FROM {name} WHERE "{attribute.name}"::text::bool'
            assert not LEAK.search(outcome(db, role, peek)[1]), peek
        assert outcome(db, role, f"DELETE FROM {name}")[0] or "iceberg_" in name
    for name in ("iceberg_tables", "lake_table.files", "lake_engine.deletion_queue"):
        assert LEAK.search(shown[name])


@pytest.mark.parametrize("role", INTRUDERS)
@pytest.mark.parametrize(
    "statement",
    [
        "SELECT note FROM lake_iceberg.at(NULL::t, 'hidden-tag')",
        "SELECT * FROM lake_iceberg.changes(NULL::t, NULL)",
        "SELECT * FROM pg_stats WHERE tablename = 't' AND attname = 'note'",
        "EXPLAIN (ANALYZE, VERBOSE) SELECT id FROM t",
        "UPDATE iceberg_tables SET table_name = 'u' RETURNING *",
    ],
)
def test_other_ways_to_the_rows(db, role, statement):
    db.execute("ANALYZE t")
    assert not LEAK.search(outcome(db, role, statement)[1].replace("hidden-tag", ""))


@pytest.mark.parametrize(
    "statement",
    [
        "CREATE TABLE open.u (id int) USING iceberg",
        "ALTER TABLE t SET (sort_by = 'id')",
        "ALTER TABLE t OPTIONS (ADD sort_by 'id')",
        "TRUNCATE t",
        "COPY t FROM '/dev/null' WITH (format parquet)",
        f"COPY (SELECT 1) TO '{BUCKET}/a.parquet'",
        "CREATE TEMP TABLE u () WITH (load_from = '/dev/null', format = 'csv')",
        "CREATE FOREIGN TABLE pg_temp.f (a int) SERVER pg_lake OPTIONS (path '/a.csv')",
        "IMPORT FOREIGN SCHEMA a FROM SERVER other INTO pg_temp",
        "SET pg_lake_iceberg.default_location_prefix = '/tmp'",
        "SET pg_lake_iceberg.object_store_catalog_location_prefix = '/tmp'",
        "SET pg_lake_iceberg.max_snapshot_age = 0",
        "SET pg_lake_engine.orphaned_file_retention_period = 0",
    ],
)
def test_statements_and_settings(db, statement):
    assert outcome(db, "guard_stranger", statement)[0] == "42501"


def test_definer_functions_fix_their_search_path(db):
    query = f"""SELECT oid::regproc::text FROM pg_proc
                WHERE oid IN ({_MEMBERS.format("pg_proc")}) AND prosecdef
                      AND ('search_path=pg_catalog, pg_temp' = ANY (proconfig)) IS NOT TRUE"""
    assert column(db, query) == []


def test_null_and_odd_arguments_get_a_clean_error(db):
    faults = []
    for function in functions(db):
        usual = function.usual_arguments(db)
        calls = [("postgres", [None] * len(function.types))] * bool(function.types)
        for place, type_ in enumerate(function.types[: len(usual) + 1]):
            for odd in [None, *ODD_VALUES.get(type_, [])]:
                role = "postgres" if type_ == "regclass" else "guard_owner"
                calls.append((role, [*usual[:place], odd, *usual[place + 1 :]]))
        for role, arguments in calls:
            state, told = outcome(db, role, statement := function.call(arguments))
            if state == "XX000":
                faults.append(f"{statement[:150]}: {told[:150]}")
    assert not faults, "\n".join(faults)

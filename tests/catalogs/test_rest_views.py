"""The REST server keeps other engines' views, and lets go of tables without deleting them."""

import pytest
from pyiceberg.table import StaticTable
from support.queries import column

VIEWS, TABLES = "/namespaces/public/views", "/namespaces/public/tables"
SCHEMA = {"type": "struct", "fields": [{"id": 0, "name": "n", "required": False, "type": "int"}]}
NO_VIEW, EXISTS = (404, "NoSuchViewException"), (409, "AlreadyExistsException")
FORBIDDEN = 403, "ForbiddenException"


def version(sql, **more):
    query = {"type": "sql", "sql": sql, "dialect": "spark"}
    fixed = {"version-id": 1, "timestamp-ms": 1, "schema-id": 0, "summary": {}}
    return fixed | {"default-namespace": [], "representations": [query]} | more


def replacing(sql, **more):
    return {
        "updates": [
            {"action": "add-view-version", "view-version": version(sql, **more)},
            {"action": "set-current-view-version", "view-version-id": -1},
        ]
    }


def test_the_life_of_a_view(rest, db, cluster, open_database):
    client, role = rest.client(db), f"viewer_{db.info.dbname}"
    db.execute(f"CREATE ROLE {role}; CREATE SCHEMA other; CREATE VIEW plain AS SELECT 1")
    view = {"name": "v", "schema": SCHEMA, "view-version": version("SELECT '%s\\'")}
    made = client.ok("POST", VIEWS, view | {"properties": {"version.history.num-entries": "2"}})
    assert client.ok("GET", f"{VIEWS}/v") == made
    assert made["metadata"]["versions"] == [view["view-version"]]
    for name in ("v", "plain"):
        assert client.error("POST", VIEWS, view | {"name": name}) == EXISTS
    assert client.error("DELETE", f"{VIEWS}/plain") == NO_VIEW
    assert client.error("GET", f"{TABLES}/v") == (404, "NoSuchTableException")

    for sql in ("SELECT 2", "SELECT 3", "SELECT 2"):
        metadata = client.ok("POST", f"{VIEWS}/v", replacing(sql))["metadata"]
    assert [each["version-id"] for each in metadata["version-log"]] == [2, 3, 2]
    assert (metadata["current-version-id"], len(metadata["versions"])) == (2, 2)
    stale = {"requirements": [{"type": "assert-view-uuid", "uuid": "0"}], "updates": []}
    assert client.error("POST", f"{VIEWS}/v", stale) == (409, "CommitFailedException")
    for flaw in ({"schema-id": 7}, {"representations": []}, {"summary": None}):
        assert client.error("POST", f"{VIEWS}/v", replacing("SELECT 4", **flaw))[0] == 400

    stranger = rest.client(db, role)
    assert stranger.ok("GET", VIEWS)["identifiers"] == []
    assert stranger.error("GET", f"{VIEWS}/v") == FORBIDDEN
    db.execute(f"GRANT SELECT ON v TO {role}")
    assert [each["name"] for each in stranger.ok("GET", VIEWS)["identifiers"]] == ["v"]
    assert stranger.error("POST", f"{VIEWS}/v", replacing("SELECT 5")) == FORBIDDEN
    assert stranger.error("DELETE", f"{VIEWS}/v") == FORBIDDEN

    restored = open_database()()
    cluster.psql(restored, script=cluster.pg_dump(db, "--table=v"))
    assert rest.client(restored).ok("GET", f"{VIEWS}/v")["metadata"] == metadata

    source, moved = {"namespace": ["public"], "name": "v"}, "/namespaces/other/views/plain"
    target = {"namespace": ["other"], "name": "plain"}
    client.ok("POST", "/views/rename", {"source": source, "destination": target})
    assert client.ok("GET", moved)["metadata"] == metadata
    assert client.error("DELETE", "/namespaces/other") == (409, "NamespaceNotEmptyException")
    client.ok("DELETE", moved)
    assert client.error("GET", moved) == NO_VIEW


@pytest.mark.no_pyiceberg_check
def test_only_a_purge_deletes_files(rest, db, minio):
    client, folder = rest.client(db), minio.location()
    names = ["unregistered", "dropped", "purged", "restored"]
    for name in names:
        db.execute(
            f"""CREATE TABLE {name} (n int) USING iceberg
                WITH (location = '{folder}/{name}', flush_interval = '1h')"""
        )
        db.execute(f"INSERT INTO {name} VALUES (1)")
    last = client.ok("POST", f"{TABLES}/unregistered/unregister")
    client.ok("DELETE", f"{TABLES}/dropped")
    client.ok("DELETE", f"{TABLES}/purged?purgeRequested=True")
    client.ok("DELETE", f"{TABLES}/restored?purgeRequested=false")
    db.execute("SELECT lake_iceberg.restore_table('restored')")
    db.execute("DROP TABLE restored")
    db.execute("SET pg_lake_engine.orphaned_file_retention_period = 0")
    for _ in range(2):
        db.execute("VACUUM")
    assert column(db, "SELECT count(*) FROM lake_iceberg.dropped_tables") == [0]
    assert [name for name in names if minio.urls(f"{folder}/{name}/")] == names[:2]
    storage = {"s3.endpoint": minio.endpoint, "s3.region": "us-east-1"}
    theirs = StaticTable.from_metadata(last["metadata-location"], storage)
    assert theirs.scan().to_arrow().to_pylist() == [{"n": 1}]
    again = {"name": "again", "metadata-location": last["metadata-location"]}
    client.ok("POST", "/namespaces/public/register", again)
    assert column(db, "TABLE again") == [1]

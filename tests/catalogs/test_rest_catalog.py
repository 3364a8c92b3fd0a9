"""The REST server's operations, over plain HTTP. The form of every reply is checked."""

import random
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import pytest
from psycopg.sql import SQL, Identifier
from support.readers import metadata_location

TABLES = "/namespaces/public/tables"
NO_TABLE = 404, "NoSuchTableException"
NO_NAMESPACE = 404, "NoSuchNamespaceException"
EXISTS = 409, "AlreadyExistsException"
STALE = 409, "CommitFailedException"
BAD = 400, "BadRequestException"


def field(id_, name, type_="long"):
    return {"id": id_, "name": name, "required": False, "type": type_}


def creation(name, **more):
    return {"name": name, "schema": {"type": "struct", "fields": [field(1, "id")]}, **more}


def named(name, namespace="public"):
    return {"namespace": [namespace], "name": name}


def set_property(value, requirements=()):
    update = {"action": "set-properties", "updates": {"note": value}}
    return {"requirements": list(requirements), "updates": [update]}


def at_snapshot(snapshot):
    return {"type": "assert-ref-snapshot-id", "ref": "main", "snapshot-id": snapshot}


@pytest.fixture
def client(rest, db):
    return rest.client(db)


def test_config_names_the_database(rest, client, db):
    def config(warehouse):
        return rest.send(
            "GET", "/v1/config", params={"warehouse": warehouse}, headers=client.headers
        )

    reply = config(db.info.dbname).json()
    assert reply["overrides"] == {"prefix": db.info.dbname}
    assert "POST /v1/{prefix}/transactions/commit" in reply["endpoints"]
    assert config("").json()["overrides"] == {"prefix": "postgres"}
    for warehouse in ("absent", "template0", "template1", "dbname=postgres", "x" * 64):
        assert config(warehouse).json()["error"]["type"] == "NoSuchWarehouseException"


def test_namespaces(client, db):
    sales = {"namespace": ["sales"], "properties": {"owner": "ann", "tier": "1"}}
    assert client.ok("POST", "/namespaces", sales) == sales
    assert client.error("POST", "/namespaces", sales) == EXISTS
    assert client.error("POST", "/namespaces", {"namespace": ["sales", "east"]}) == BAD
    assert client.ok("GET", "/namespaces")["namespaces"] == [["public"], ["sales"]]
    assert client.ok("GET", "/namespaces?parent=sales")["namespaces"] == []
    assert client.error("GET", "/namespaces?parent=absent") == NO_NAMESPACE

    change = {"updates": {"owner": "bo"}, "removals": ["tier", "absent"]}
    outcome = {"updated": ["owner"], "removed": ["tier"], "missing": ["absent"]}
    assert client.ok("POST", "/namespaces/sales/properties", change) == outcome
    properties = client.ok("GET", "/namespaces/sales")["properties"]
    assert properties.pop("location").endswith(f"/{db.info.dbname}/sales")
    assert properties == {"owner": "bo"}
    both = {"updates": {"a": "1"}, "removals": ["a"]}
    assert client.error("POST", "/namespaces/sales/properties", both)[0] == 422
    assert client.error("POST", "/namespaces/sales/properties", {"removals": ["exists"]}) == BAD

    db.execute("CREATE TABLE sales.heap ()")
    assert client.error("DELETE", "/namespaces/sales") == (409, "NamespaceNotEmptyException")
    db.execute("DROP TABLE sales.heap")
    client.ok("HEAD", "/namespaces/sales")
    client.ok("DELETE", "/namespaces/sales")
    assert client.send("HEAD", "/namespaces/sales").status_code == 404
    for name in ("sales", "pglake", "pg_catalog", "public%1Fx", "%00"):
        assert client.error("DELETE", f"/namespaces/{name}") == NO_NAMESPACE


def test_life_of_a_table(client, db):
    created = client.ok("POST", TABLES, creation("t"))
    assert created["metadata-location"] == metadata_location(db, "t")
    assert client.error("POST", TABLES, creation("t")) == EXISTS
    assert client.error("POST", "/namespaces/absent/tables", creation("t")) == NO_NAMESPACE

    unchanged = {"If-None-Match": client.send("GET", f"{TABLES}/t").headers["etag"]}
    assert client.send("GET", f"{TABLES}/t", headers=unchanged).status_code == 304
    db.execute("INSERT INTO t VALUES (1)")
    db.execute("INSERT INTO t VALUES (2)")
    loaded = client.ok("GET", f"{TABLES}/t", headers=unchanged)
    assert loaded["metadata-location"] == metadata_location(db, "t")
    first, last = loaded["metadata"]["snapshots"]
    assert client.ok("GET", f"{TABLES}/t?snapshots=refs")["metadata"]["snapshots"] == [last]

    stale, fresh = (set_property("x", [at_snapshot(s["snapshot-id"])]) for s in (first, last))
    assert client.error("POST", f"{TABLES}/t", stale) == STALE
    committed = client.ok("POST", f"{TABLES}/t", fresh)
    assert committed["metadata"]["properties"]["note"] == "x"
    assert committed["metadata-location"] == metadata_location(db, "t")

    db.execute("CREATE SCHEMA other; CREATE TABLE other.heap ()")
    for destination, error in [(named("heap", "other"), EXISTS), (named("u", "no"), NO_NAMESPACE)]:
        move = {"source": named("t"), "destination": destination}
        assert client.error("POST", "/tables/rename", move) == error
    move = {"source": named("t"), "destination": named("u", "other")}
    client.ok("POST", "/tables/rename", move)
    assert client.error("POST", "/tables/rename", move) == NO_TABLE
    assert client.error("DELETE", "/namespaces/other/tables/heap") == NO_TABLE

    client.ok("DELETE", "/namespaces/other/tables/u")
    assert client.send("HEAD", "/namespaces/other/tables/u").status_code == 404
    again = {"name": "back", "metadata-location": committed["metadata-location"]}
    client.ok("POST", "/namespaces/public/register", again)
    assert client.error("POST", "/namespaces/public/register", again) == EXISTS
    assert db.execute("SELECT sum(id) FROM back").fetchone() == (3,)


def test_field_ids_are_given_afresh(client, db):
    tags = {"type": "list", "element-id": 3, "element": "string", "element-required": False}
    fields = [field(7, "tags", tags), field(0, "day", "date")]
    order = {
        "source-id": 0,
        "transform": "identity",
        "direction": "asc",
        "null-order": "nulls-last",
    }
    request = {
        "name": "t",
        "schema": {"type": "struct", "fields": fields},
        "partition-spec": {"fields": [{"source-id": 0, "name": "m", "transform": "month"}]},
        "write-order": {"order-id": 1, "fields": [order]},
    }
    metadata = client.ok("POST", TABLES, request)["metadata"]
    assert [each["id"] for each in metadata["schemas"][0]["fields"]] == [1, 2]
    assert metadata["partition-specs"][0]["fields"][0]["source-id"] == 2
    assert metadata["sort-orders"][0]["fields"][0]["source-id"] == 2
    db.execute("INSERT INTO t VALUES ('{a}', '2024-02-03')")


def test_a_staged_table_does_not_exist_yet(client, db):
    staged = client.ok("POST", TABLES, creation("t", **{"stage-create": True}))
    assert "metadata-location" not in staged
    assert client.error("GET", f"{TABLES}/t") == NO_TABLE
    db.execute("CREATE TABLE t (id int) USING iceberg")
    assert client.error("POST", TABLES, creation("t", **{"stage-create": True})) == EXISTS
    late = {"requirements": [{"type": "assert-create"}], "updates": []}
    assert client.error("POST", f"{TABLES}/t", late) == STALE


def test_a_transaction_changes_every_table_or_none(client, db):
    db.execute("CREATE TABLE a (id int) USING iceberg; CREATE TABLE b (id int) USING iceberg")

    def notes():
        return {
            client.ok("GET", f"{TABLES}/{t}")["metadata"]["properties"].get("note") for t in "ab"
        }

    def both(value, *requirements, order="ab"):
        changes = [set_property(value), set_property(value, requirements)]
        pairs = zip(order, changes, strict=True)
        return {"table-changes": [change | {"identifier": named(t)} for t, change in pairs]}

    assert client.error("POST", "/transactions/commit", both("1", at_snapshot(1))) == STALE
    assert client.error("POST", "/transactions/commit", both("1", order="az")) == NO_TABLE
    assert client.error("POST", "/transactions/commit", both("1", order="aa")) == BAD
    assert notes() == {None}
    with ThreadPoolExecutor(4) as pool:
        racing = [both(str(i), order=("ab", "ba")[i % 2]) for i in range(8)]
        list(pool.map(lambda body: client.ok("POST", "/transactions/commit", body), racing))
    (note,) = notes()
    assert note is not None


def test_odd_names_and_paging(client, db):
    chance = random.Random(1)
    pieces = ["a", "B", " ", "+", "/", "%2F", "%s", '"', "'", "é", "?", "#", ";", "\\"]
    names = sorted({"".join(chance.choices(pieces, k=4)) for _ in range(7)}, key=str.encode)
    schema = 'a/b +%s"'
    tables = f"/namespaces/{quote(schema, safe='')}/tables"
    client.ok("POST", "/namespaces", {"namespace": [schema]})
    for name in names:
        client.ok("POST", tables, creation(name))
        client.ok("GET", f"{tables}/{quote(name, safe='')}")
        db.execute(SQL("TABLE {}").format(Identifier(schema, name)))
    pages, token = [], ""
    while token is not None:
        page = client.ok("GET", tables, params={"pageToken": token, "pageSize": 3})
        pages.append([each["name"] for each in page["identifiers"]])
        token = page["next-page-token"]
    assert pages == [names[:3], names[3:6], names[6:]]
    assert len(client.ok("GET", tables)["identifiers"]) == len(names)
    for name in names:
        client.ok("DELETE", f"{tables}/{quote(name, safe='')}")

    client.ok("POST", TABLES, creation("n" * 63))
    assert client.error("POST", TABLES, creation("n" * 64)) == BAD
    assert client.error("DELETE", f"{TABLES}/{'n' * 64}") == NO_TABLE


def test_bad_requests_change_nothing(client, db):
    before = client.ok("POST", TABLES, creation("t"))["metadata-location"]
    for query in ("pageSize=0", "pageSize=x", "pageToken=x", "pageToken=00"):
        assert client.error("GET", f"{TABLES}?{query}") == BAD
    for body in (b"", b"[]", b"{", b"\xff", b"[" * 5000):
        assert client.error("POST", TABLES, content=body) == BAD
    assert client.error("POST", TABLES, content=b" " * (17 << 20))[0] == 413
    assert client.error("POST", TABLES, content=iter([b" " * (1 << 20)] * 17))[0] == 413
    assert client.error("PUT", TABLES)[0] == 405
    assert client.error("GET", "/elsewhere")[0] == 404

    def schema(*fields):
        return {"schema": {"type": "struct", "fields": list(fields)}}

    for wrong in [
        {"name": 1},
        {"name": "a\0"},
        {"location": "nowhere"},
        {"properties": {"a": 1}},
        {"properties": {"format-version": "1"}},
        {"partition-spec": {"fields": [{"source-id": 9, "name": "p", "transform": "identity"}]}},
        {"partition-spec": {"fields": [{"source-id": 1, "name": "p", "transform": "day"}]}},
        schema(field(1, "a", "tensor")),
        schema(field(1, "a"), field(1, "b")),
        schema(field(1, "a"), field(2, "a")),
        schema({"id": 1}),
    ]:
        assert client.error("POST", TABLES, creation("u") | wrong)[0] == 400, wrong
    snapshot = {"snapshot-id": 1, "sequence-number": 1, "timestamp-ms": 1, "manifest-list": "/no"}
    for update in [
        {"action": "levitate"},
        {"action": "set-properties"},
        {"action": "set-properties", "updates": {"a": []}},
        {"action": "set-current-schema", "schema-id": 9},
        {"action": "add-snapshot", "snapshot": snapshot},
        {"action": "add-snapshot", "snapshot": snapshot | {"summary": {"operation": "append"}}},
        {"action": "add-snapshot", "snapshot": snapshot | {"timestamp-ms": "now"}},
        {"action": "set-location", "location": "/elsewhere"},
        None,
    ]:
        commit = {"requirements": [], "updates": [update]}
        assert client.error("POST", f"{TABLES}/t", commit)[0] == 400, update
    assert db.execute("SELECT metadata_location FROM iceberg_tables").fetchall() == [(before,)]

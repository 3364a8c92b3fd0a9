"""What keeps a database or one of its tables from being synced, and how to put that right."""

from pglake.backend.runtime import postgres
from pglake.backend.sync import shapes
from pglake.backend.sync.shapes import Leaf, Shape
from pglake.backend.sync.source import Source
from pglake.errors import LakeError, SqlState

_SOURCE = """
SELECT json_build_object(
    'version', current_setting('server_version_num')::int, 'role', quote_ident(current_user),
    'database', current_database(), 'quoted_database', quote_ident(current_database()),
    'oid', (SELECT oid::int8 FROM pg_database WHERE datname = current_database()),
    'is_standby', pg_is_in_recovery(), 'wal_level', current_setting('wal_level'),
    'may_publish', has_database_privilege(current_database(), 'CREATE'),
    'free_slots', current_setting('max_replication_slots')::int
                  - (SELECT count(*) FROM pg_replication_slots),
    'senders', current_setting('max_wal_senders')::int)
"""
_HERE = """
SELECT system_identifier || '/' || d.oid FROM pg_control_system(), pg_database d
WHERE datname = current_database()
"""
_LOCAL_NEEDS = (
    "max_logical_replication_workers",
    "max_sync_workers_per_subscription",
    "max_replication_slots",
    "pglake.max_job_workers",
)


def obstacle(message: str, hint: str) -> LakeError:
    return LakeError(SqlState.OBJECT_NOT_IN_PREREQUISITE_STATE, message, hint=hint)


def describe(source: Source) -> postgres.Row:
    facts: postgres.Row = source.json(_SOURCE)
    return facts | {"id": f"{source.value('IDENTIFY_SYSTEM', columns=4)}/{facts['oid']}"}


def check_servers(facts: postgres.Row) -> None:
    """Names all that is missing at once, since several of the fixes take a restart."""
    if facts["id"] == postgres.value(_HERE):
        raise obstacle("the source is this database", "Use lake.sync_table() for its tables.")
    needs = [
        (facts["version"] >= 130000, "it is older than Postgres 13", "Upgrade it."),
        (not facts["is_standby"], "it is a standby", "Name its primary."),
        (
            facts["wal_level"] == "logical",
            f"its wal_level is {facts['wal_level']}",
            "Run ALTER SYSTEM SET wal_level = logical there, and restart it. On a managed"
            " service, turn on logical replication in its settings.",
        ),
        (
            facts["free_slots"] >= 2 and facts["senders"] >= 3,
            "it has too few replication slots or WAL senders",
            "Raise max_replication_slots and max_wal_senders there by 4, and restart it.",
        ),
        (
            facts["may_publish"],
            f"role {facts['role']} may not create a publication",
            f"Run GRANT CREATE ON DATABASE {facts['quoted_database']} TO {facts['role']} there.",
        ),
    ]
    needs += [
        (postgres.setting(name) != "0", f"{name} is 0 here", f"Raise {name} on this server.")
        for name in _LOCAL_NEEDS
    ]
    if lacking := [(problem, fix) for is_met, problem, fix in needs if not is_met]:
        problems, fixes = zip(*lacking, strict=True)
        raise obstacle(f"the source cannot be synced: {'; '.join(problems)}", " ".join(fixes))


def _identifies_rows(leaf: Leaf, key: list[str] | None) -> bool:
    has_key = leaf["identity"] != "n" and key is not None and leaf["key"] == key
    return has_key or leaf["identity"] == "f"


def check_table(shape: Shape, source_version: int) -> None:
    """Once a table without a replica identity is published, its updates and deletes fail."""
    name, key = shapes.name_of(shape), shape["key"]
    if not shape["is_owned"]:
        raise obstacle(
            "the source's role does not own the table, so it cannot publish it",
            "On the source, grant the table's owner to that role.",
        )
    if not shape["is_readable"]:
        raise obstacle(
            "the source's role cannot read all of the table",
            "On the source, grant it SELECT and USAGE, and BYPASSRLS if row security is forced.",
        )
    # A new partition inherits a primary key, but no other replica identity.
    if shape["is_partitioned"] and not (key and shape["identity"] in "df"):
        raise obstacle(
            "the partitioned table has no primary key as its replica identity",
            f"On the source, run ALTER TABLE {name} ADD PRIMARY KEY (...).",
        )
    for leaf in shape["leaves"].values():
        if not leaf["is_logged_heap"]:
            raise obstacle(
                f"{leaf['name']} is an unlogged, foreign or Iceberg table on the source",
                "Postgres does not replicate those. Make it an ordinary table, or exclude it.",
            )
        if not _identifies_rows(leaf, key):
            raise obstacle(
                f"{leaf['name']} has no key by which to replicate its updates and deletes",
                f"On the source, add a primary key that is not deferrable, or run ALTER TABLE"
                f" {leaf['name']} REPLICA IDENTITY FULL.",
            )
    is_full = source_version >= 180000 and any(
        leaf["identity"] == "f" for leaf in shape["leaves"].values()
    )
    if any(c["generated"] and (is_full or c["name"] in (key or ())) for c in shape["columns"]):
        raise obstacle(
            "the table's replica identity has a generated column",
            "On the source, give it a key of ordinary columns as its replica identity.",
        )

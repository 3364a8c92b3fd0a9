"""Both ends of lake_engine.dumped_state, which takes receipts, pipelines, mirrors, attached
catalogs and tierings through a dump.

Anyone may insert into it, so each kind checks the caller's privileges. A row about something that
the dump has left out is passed over.
"""

import json
from collections.abc import Iterator

from pglake.backend.access import privileges
from pglake.backend.attached import importing
from pglake.backend.external import mirrors
from pglake.backend.pipelines import dumping
from pglake.backend.runtime import postgres
from pglake.backend.runtime.calls import call
from pglake.backend.sync import tiering
from pglake.backend.writing import ingest
from pglake.errors import invalid

#: By name, since a restore changes the OIDs.
_STATE = """
SELECT 'receipts' AS kind, relid::regclass::text AS subject, json_agg(receipt)::text AS content
FROM (SELECT relid, to_jsonb(r) - 'relid' AS receipt, row_number() OVER () / 1000 AS part
      FROM pglake.receipts r JOIN pg_class c ON c.oid = relid
      WHERE relpersistence <> 't' AND relid = ANY ($2::oid[])) numbered
GROUP BY relid, part
UNION ALL
SELECT 'files', pipeline,
       json_agg(json_build_object(
           'path', path, 'number', number, 'failed_at', failed_at,
           'error', CASE WHEN pg_has_role($1::oid, owner, 'USAGE') OR error IS NULL THEN error
                         ELSE 'set aside before the dump' END))::text
FROM pglake.pipeline_files JOIN lake_engine.pipeline_definitions ON name = pipeline
WHERE has_table_privilege($1::oid, source, 'SELECT')
GROUP BY pipeline, number / 1000
UNION ALL
SELECT 'mirror', relid::regclass::text,
       json_build_object('server', server, 'namespace', namespace, 'name', name, 'taken', taken,
                         'every', coalesce(dumped_every, every), 'overrules', overrules,
                         'predecessors', predecessors || (definition ->> 'uuid'))::text
FROM pglake.mirrors
JOIN pglake.tables USING (relid)
JOIN pg_foreign_server ON srvname = server AND srvowner = server_owner
LEFT JOIN pglake.jobs ON task = 'mirror' AND subject = relid::text
WHERE has_table_privilege($1::oid, relid, 'SELECT')
UNION ALL
SELECT 'catalog', server,
       json_build_object('server', server, 'role', pg_get_userbyid(role), 'every', every,
                         'schema_prefix', schema_prefix, 'read_only', read_only)::text
FROM pglake.followed_catalogs
JOIN pg_foreign_server ON srvname = server AND srvowner = server_owner
JOIN pglake.jobs ON task = 'follow' AND subject = server
UNION ALL
SELECT 'tiering', parent::text,
       json_build_object('older_than', older_than, 'every', every, 'options', options)::text
FROM pglake.tierings WHERE has_table_privilege($1::oid, parent, 'SELECT')
"""
_OF_TABLES = {"receipts": ingest.restore, "mirror": mirrors.restore, "tiering": tiering.restore}
_OF_PIPELINES = {
    "rollup": dumping.restore_rollup,
    "files": dumping.restore_files,
    "new rows": dumping.restore_new_rows,
    "old rows": dumping.restore_old_rows,
}


def state_by_name() -> Iterator[str]:
    """Receipts go with the rows that they stand for, to a role that sees all of those."""
    loaded = [row["relid"] for row in postgres.rows("SELECT DISTINCT relid FROM pglake.receipts")]
    for row in postgres.rows(_STATE, call.user, list(filter(privileges.sees_every_row, loaded))):
        yield from row.values()


def _role(name: str) -> int:
    """As with a dump's other objects, the caller keeps what it cannot give to its owner."""
    sql = "SELECT oid::int8 FROM pg_roles WHERE rolname = $1 AND pg_has_role($2::oid, oid, 'USAGE')"
    return int(postgres.value(sql, name, call.user) or call.user)


def _lacks_server(name: str) -> bool:
    return not postgres.value("SELECT true FROM pg_foreign_server WHERE srvname = $1", name)


def _restore(kind: str, subject: str, content: str) -> None:
    if kind in ("mirror", "catalog") and _lacks_server(json.loads(content)["server"]):
        return
    if kind in _OF_TABLES:
        if relid := postgres.value("SELECT to_regclass($1)::int8", subject):
            _OF_TABLES[kind](relid, content)
    elif kind in _OF_PIPELINES:
        if dumping.is_being_restored(subject):
            _OF_PIPELINES[kind](subject, content)
    elif kind == "pipeline":
        dumped = json.loads(content)
        dumping.restore_pipeline(subject, _role(dumped["owner"]), dumped)
    elif kind == "catalog":
        dumped = json.loads(content)
        importing.restore(subject, _role(dumped["role"]), dumped)
    else:
        raise invalid(f'unknown kind "{kind}"', hint="Is the dump from a newer pglake?")


def restore_state(kind: str, subject: str, content: str) -> None:
    try:
        _restore(kind, subject, content)
    except (KeyError, TypeError, ValueError):
        raise invalid(f'the {kind} of "{subject}" is not as pg_dump writes it') from None


def finish_restore() -> None:
    dumping.resume_restored()
    mirrors.resume_restored()
    tiering.resume_restored()

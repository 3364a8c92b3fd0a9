"""Foreign tables over files. Postgres's own catalogs hold all that defines one."""

import json
from hashlib import sha256

from pglake.backend.access.privileges import acting_as
from pglake.backend.columns import external_columns
from pglake.backend.columns.file_columns import columns_of, declarations
from pglake.backend.files import copy_statements, file_options
from pglake.backend.runtime import postgres
from pglake.errors import LakeError, SqlState
from pglake.file_formats import known_format
from pglake.protocol import Definition, TableRef

_TABLE = """
SELECT ftoptions, relowner::int8 FROM pg_foreign_table JOIN pg_class c ON c.oid = ftrelid
WHERE ftrelid = $1::oid
"""


def _path_and_options(options: dict[str, str]) -> tuple[str, dict[str, str]]:
    others = {name: value for name, value in options.items() if name != "path"}
    if "path" not in options:
        raise LakeError(SqlState.SYNTAX_ERROR, 'a foreign table over files needs the option "path"')
    copy_statements.check_url(options["path"])
    return options["path"], file_options.for_reading(options["path"], others)


def reference(relid: int) -> TableRef | None:
    """The files are read with the privileges that the table's owner has now."""
    found = postgres.read_latest(lambda: postgres.rows(_TABLE, relid))
    if not found:
        return None
    given = dict(option.split("=", 1) for option in found[0]["ftoptions"] or ())
    with acting_as(found[0]["relowner"]):
        path, options = _path_and_options(given)
    fields = columns_of(relid)
    token = sha256(json.dumps([path, options, fields]).encode()).hexdigest()[:32]
    definition: Definition = {
        "token": token,
        "uuid": "",
        "location": path,
        "fields": fields,
        "last_field_id": 0,
        "partition": [],
        "sort": [],
        "options": options,
        "reader": found[0]["relowner"],
    }
    return {
        "relid": relid,
        "definition": token,
        "version": None,
        "pending": None,
        "foreign": definition,
        "raw_text": True,
    }


def check_foreign_options(*options: str) -> None:
    _path_and_options(file_options.paired(options))


def infer_foreign_columns(schema: str, table: str, *options: str) -> list[str]:
    path, checked = _path_and_options(file_options.paired(options))
    if known_format(path, checked) in ("iceberg", "delta"):
        return [declarations(external_columns.columns(path, checked, schema, table))]
    return [declarations(copy_statements.infer_columns(path, checked))]

"""Primary and unique keys among a table's recovery properties."""

import json

import plpy

from pglake.backend.runtime import pg_class, postgres
from pglake.backend.runtime.roles import run_as_caller
from pglake.protocol import Field, Key

#: One with WITHOUT OVERLAPS is an exclusion constraint.
_KEYS = """
SELECT json_build_object('is_primary', indisprimary, 'fields', conkey,
                         'nulls_are_equal', indnullsnotdistinct,
                         'is_deferrable', condeferrable, 'is_deferred', condeferred)::text AS key
FROM pg_constraint JOIN pg_index ON indexrelid = conindid
WHERE conrelid = $1::oid AND contype IN ('p', 'u') AND NOT indisexclusion ORDER BY contype, conkey
"""


def describe(relid: int, columns: list[Field]) -> list[Key]:
    ids = {column["attnum"]: column["id"] for column in columns}
    keys: list[Key] = [json.loads(row["key"]) for row in postgres.rows(_KEYS, relid)]
    for key in keys:
        key["fields"] = [ids.get(attnum, -1) for attnum in key["fields"]]
    return keys


def _clause(key: Key, names: dict[int, str]) -> str:
    unique = "UNIQUE" + " NULLS NOT DISTINCT" * key["nulls_are_equal"]
    columns = ", ".join(plpy.quote_ident(names[field]) for field in key["fields"])
    timing = " DEFERRABLE" * key["is_deferrable"] + " INITIALLY DEFERRED" * key["is_deferred"]
    return f"{'PRIMARY KEY' if key['is_primary'] else unique} ({columns}){timing}"


def add(relid: int, keys: list[Key], columns: list[Field]) -> None:
    """Another engine may have dropped a key's column since, or written rows that break it."""
    table = pg_class.qualified(*pg_class.schema_and_name(relid))
    names = {column["id"]: column["name"] for column in columns}
    for clause in (_clause(key, names) for key in keys if names.keys() >= set(key["fields"])):
        try:
            run_as_caller(f"ALTER TABLE {table} ADD {clause}")
        except plpy.spiexceptions.QueryCanceled:
            raise
        except plpy.SPIError as error:
            plpy.warning(f"could not restore {clause} of table {table}", detail=str(error))

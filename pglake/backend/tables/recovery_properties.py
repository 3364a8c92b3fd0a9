"""What a table's metadata says of it for the day when Postgres is lost: its name and its types.

It is read back from a file that anyone may have written, so it only ever names objects.
"""

from typing import Any

from pglake.backend.access import privileges
from pglake.backend.columns import array_shapes, fields, stored_forms
from pglake.backend.runtime import pg_class, postgres, sidecar
from pglake.backend.runtime.calls import call
from pglake.backend.tables import locations, options, recovered_keys
from pglake.errors import LakeError
from pglake.protocol import Field, Outline, RecoveryProperties
from pglake.types import SHAPED_ARRAYS

#: The others follow from the metadata itself.
_OPTIONS = (
    "autovacuum_compact_data_files",
    "autovacuum_enabled",
    "compatibility_mode",
    "flush_interval",
    "jsonb_storage",
    "out_of_range_values",
    "unbounded_numeric",
)
#: Below it, an OID means the same type in every cluster.
_FIRST_UNPINNED_OID = 10_000

_SPECIAL_COLUMNS = """
SELECT attnum, ARRAY[tn.nspname, typname]::text[] AS type, atttypmod AS typmod,
       CASE WHEN attcollation <> typcollation THEN ARRAY[cn.nspname, collname]::text[] END
       AS collation
FROM pg_attribute
JOIN pg_type t ON t.oid = atttypid JOIN pg_namespace tn ON tn.oid = typnamespace
LEFT JOIN pg_collation c ON c.oid = attcollation LEFT JOIN pg_namespace cn ON cn.oid = collnamespace
WHERE attrelid = $1::oid AND attnum > 0 AND (t.oid >= $2::oid OR attcollation <> typcollation)
"""
_USABLE_TYPES = """
SELECT t.oid::int8 FROM pg_type t JOIN pg_namespace n ON n.oid = typnamespace
WHERE (ARRAY[nspname, typname]::text[] = $2::text[] OR t.oid::int8 = $3::int8) AND typtype <> 'p'
      AND has_type_privilege($1::oid, t.oid, 'USAGE')
      AND has_schema_privilege($1::oid, n.oid, 'USAGE')
"""
_COLLATION = """
SELECT ' COLLATE ' || c.oid::regcollation
FROM pg_collation c JOIN pg_namespace n ON n.oid = collnamespace, pg_type t
WHERE ARRAY[nspname, collname]::text[] = $1::text[] AND t.oid = $2::oid AND typcollation <> 0
      AND collencoding IN (-1, pg_char_to_encoding(getdatabaseencoding()))
"""


def describe(relid: int, columns: list[Field], chosen: dict[str, str]) -> RecoveryProperties:
    schema, table = pg_class.schema_and_name(relid)
    special = {
        r.pop("attnum"): r for r in postgres.rows(_SPECIAL_COLUMNS, relid, _FIRST_UNPINNED_OID)
    }
    described = RecoveryProperties(
        schema=schema,
        name=table,
        options={name: chosen[name] for name in _OPTIONS if name in chosen},
        columns={str(c["id"]): special[c["attnum"]] for c in columns if c["attnum"] in special},
    )
    if keys := recovered_keys.describe(relid, columns):
        described["keys"] = keys
    return described


def _form(field: Field) -> object:
    return field["type"], {member["name"]: _form(member) for member in field["children"]}


class Restoration:
    """The columns and options that a table had in Postgres, as far as they still fit its files."""

    def __init__(self, outline: Outline) -> None:
        former = outline["recovery_properties"]
        self._types = outline["postgres_types"]
        self._columns: dict[str, Any] = former["columns"] if former else {}
        stated = former["options"].items() if former else ()
        self.options = {
            name: value
            for name, value in stated
            if name in _OPTIONS and options.OPTIONS[name].check(value)
        }
        self.options |= {k: v for k, v in outline["options"].items() if k == "format_version"}

    def typed(self, field: Field, depth: int = 0) -> Field:
        column = self._columns.get(str(field["id"]), {"type": [], "typmod": -1})
        oid, typmod = self._types.get(str(field["id"]), (0, -1))
        built_in = oid if oid < _FIRST_UNPINNED_OID else 0
        for name, oid, modifier in ((column["type"], 0, column["typmod"]), ([], built_in, typmod)):
            found: int = postgres.value(_USABLE_TYPES, call.user, name, oid)
            if found and self._fits(field, found, modifier, depth):
                return field | {"kind": "other", "pg_type": found, "typmod": int(modifier)}
        return field | {"children": [self.typed(member, depth + 1) for member in field["children"]]}

    def collation(self, typed: Field) -> str:
        name = self._columns.get(str(typed["id"]), {}).get("collation")
        return (name and postgres.value(_COLLATION, name, typed["pg_type"])) or ""

    def _fits(self, field: Field, oid: int, typmod: int, depth: int) -> bool:
        """A column that fits only with shaped arrays is added to their option."""
        try:
            stored = fields.field_of_type("", 0, oid, typmod, self.options, depth)
        except LakeError:
            return False
        native = stored_forms.native(stored, has_spatial_types=field["kind"] == "geometry")
        if _form(field) in (_form(stored), _form(stored if depth else native)):
            return True
        if depth or _form(array_shapes.shaped(stored)) != _form(field):
            return False
        names = [*array_shapes.listed(self.options), field["name"]]
        self.options[SHAPED_ARRAYS] = array_shapes.option_of(names)
        return True


def find_tables(prefix: str | None, writer: str | None) -> list[object]:
    folder = locations.checked(prefix or "", "the prefix")
    privileges.require_access(folder)
    found = sidecar.request("find_tables", prefix=folder, preferred=writer)
    return [value for table in found for value in table]

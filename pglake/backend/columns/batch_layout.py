"""Tells the C library how to lay a table's columns out."""

import json

from pglake.protocol import Definition, Field
from pglake.types import KINDS, clamps, decimal_digits

#: Past these rows for a table, or these bytes for all, a transaction is a bulk load, and worth a
#: file of its own. C keeps them with the table's layout, so that a buffered commit asks nothing.
_BUFFER_LIMITS = f"{50_000} {16 << 20}"


def writer_spec(fields: list[Field], *, clamp: bool = False) -> str:
    """The numbers that `writer_create` in batch_writer.c reads."""
    return " ".join(map(str, [int(clamp), *_numbers(fields, clamp)]))


def table_writer(definition: Definition, *, is_buffered: bool = False) -> list[str]:
    """What `open_rows` in pending.c asks for."""
    spec = writer_spec(definition["fields"], clamp=clamps(definition["options"]))
    return [spec, json.dumps(definition), _BUFFER_LIMITS if is_buffered else ""]


def _numbers(fields: list[Field], clamp: bool) -> list[int]:
    numbers = [len(fields)]
    for field in fields:
        kind = KINDS[field["kind"]]
        limits = kind.limits if clamp else kind.room or kind.limits
        if field["kind"] == "decimal":
            limits = decimal_digits(field["type"])
        numbers += [field["attnum"], int(kind.layout), *(limits or (0, 0))]
        numbers += _numbers(field["children"], clamp)
    return numbers

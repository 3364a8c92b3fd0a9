"""Tells the C library how to lay a table's columns out."""

import json

from pglake.protocol import Definition, Field
from pglake.types import KINDS, clamps, decimal_digits


def writer_spec(fields: list[Field], *, clamp: bool = False) -> str:
    """The numbers that `writer_create` in batch_writer.c reads."""
    return " ".join(map(str, [int(clamp), *_numbers(fields, clamp)]))


def table_writer(definition: Definition) -> list[str]:
    """What `describe_writer` in traits.c asks for."""
    spec = writer_spec(definition["fields"], clamp=clamps(definition["options"]))
    return [spec, json.dumps(definition)]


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

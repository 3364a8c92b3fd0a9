"""Tells the C library how to lay a table's columns out."""

from pglake.protocol import Definition, Field
from pglake.types import KINDS, decimal_digits


def writer_spec(definition: Definition) -> str:
    """The numbers that `writer_create` in batch_writer.c reads."""
    clamp = definition["options"].get("out_of_range_values") == "clamp"
    return " ".join(map(str, [int(clamp), *_numbers(definition["fields"])]))


def _numbers(fields: list[Field]) -> list[int]:
    numbers = [len(fields)]
    for field in fields:
        kind = KINDS[field["kind"]]
        limits = decimal_digits(field["type"]) if field["kind"] == "decimal" else kind.limits
        numbers += [field["attnum"], int(kind.layout), *(limits or (0, 0))]
        numbers += _numbers(field["children"])
    return numbers

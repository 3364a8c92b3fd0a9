"""Dates and timestamps that may be infinite, or in years for which no function is vouched for."""

from pglake.translate.tree import oids
from pglake.translate.tree.environment import Reach, Unpushable
from pglake.translate.values.context import Context
from pglake.translate.values.sql import checked
from pglake.translate.values.value import Value

_ORDINARY = {
    oids.DATE: "'-4712-01-01' AND '9999-12-31'",
    oids.TIMESTAMP: "'0001-01-01' AND '9999-12-31 23:59:59.999999'",
    oids.TIMESTAMPTZ: "'0001-01-01 00:00:00+00' AND '9999-12-31 23:59:59.999999+00'",
}


def guarded(context: Context, value: Value) -> Value:
    """The value, but an error for rows in which it is not ordinary."""
    sql = checked(value.sql, lambda moment: f"{moment} NOT BETWEEN {_ORDINARY[value.type]}")
    return context.note(value.at(sql)._replace(reach=Reach.ORDINARY, fallible=True))


def ordinary(context: Context, value: Value, purpose: str) -> Value:
    """Any value, fit to be calculated with."""
    if value.reach is Reach.EXTREME:
        raise Unpushable(f"{purpose} of a date or timestamp that may be infinite or far away")
    return guarded(context, value) if value.reach is Reach.UNKNOWN else value

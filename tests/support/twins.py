"""A heap table is the oracle: the same statement must have the same outcome on both."""

from dataclasses import dataclass, field

import psycopg

FIRST_USER_OID = 16384


@dataclass
class Outcome:
    sqlstate: str | None = None
    tag: str | None = None
    columns: list = field(default_factory=list)  # name, type, type modifier
    rows: list = field(default_factory=list)  # tuples of Postgres's text
    message: str = field(default="", compare=False)


def outcome(connection, statement, params=None, *, ordered=False):
    try:
        cursor = connection.execute(statement, params, prepare=False)
    except psycopg.Error as error:
        if error.sqlstate is None:
            raise
        return Outcome(error.sqlstate, message=str(error))
    while cursor.nextset():
        pass
    result = cursor.pgresult
    numbers = range(result.nfields)
    # Each side may have made a type of its own, whose OID then means nothing.
    types = [min(result.ftype(n), FIRST_USER_OID) for n in numbers]
    columns = [(result.fname(n).decode(), types[n], result.fmod(n)) for n in numbers]
    rows = [
        tuple(
            None if (value := result.get_value(row, n)) is None else value.decode() for n in numbers
        )
        for row in range(result.ntuples)
    ]
    return Outcome(None, cursor.statusmessage, columns, rows if ordered else sorted(rows, key=repr))


class Twins:
    """Two connections to one database, where the same names mean Iceberg or heap tables.

    Tables go to the schemas "iceberg" and "heap". Make shared types, and tables that are heap on
    both sides, in "public".
    """

    def __init__(self, connect):
        self.lake = self._side(connect(), "iceberg", "iceberg")
        self.heap = self._side(connect(), "heap", "heap")

    @staticmethod
    def _side(connection, schema, access_method):
        connection.execute(f"CREATE SCHEMA {schema}")
        connection.execute(f"SET search_path = {schema}, public")
        connection.execute(f"SET default_table_access_method = {access_method}")
        return connection

    def same_outcome(self, statement, params=None, *, ordered=False):
        """Both sides succeed alike, or fail with one SQLSTATE."""
        expected = outcome(self.heap, statement, params, ordered=ordered)
        actual = outcome(self.lake, statement, params, ordered=ordered)
        assert actual.sqlstate == expected.sqlstate, (statement, actual.message, expected.message)
        assert actual.rows == expected.rows, statement
        assert actual == expected, statement
        return actual

    def same_as_heap(self, statement, params=None, *, ordered=False):
        """Both sides succeed alike: a mistake in the test's own SQL cannot pass."""
        result = self.same_outcome(statement, params, ordered=ordered)
        assert result.sqlstate is None, result.message
        return result

    def same_error(self, statement, params=None):
        result = self.same_outcome(statement, params)
        assert result.sqlstate is not None, f"no error from {statement}"
        return result

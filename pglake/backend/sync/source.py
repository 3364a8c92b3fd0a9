"""The connection to a sync's source. Its address is never part of a statement or of an error."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import plpy

from pglake.backend.runtime import postgres
from pglake.errors import LakeError, SqlState, invalid

#: Under these, both sides print a value alike.
PORTABLE = {
    "DateStyle": "ISO, MDY",
    "IntervalStyle": "postgres",
    "TimeZone": "UTC",
    "extra_float_digits": "3",
    "bytea_output": "hex",
    "lc_monetary": "C",
}
#: The application's statements must not queue behind one of ours that waits for a lock.
_SESSION = PORTABLE | {
    "lock_timeout": "2s",
    "statement_timeout": "0",
    "idle_in_transaction_session_timeout": "0",
    "default_transaction_read_only": "off",
    "client_min_messages": "error",
    "jit": "off",
}
_CONNECT_SECONDS, _QUERY_SECONDS, LONG_SECONDS = 15, 30, 600

#: What the source's refusal of a connection calls for.
_FIXES = {
    "max_wal_senders": "Raise max_wal_senders on the source, and set wal_level = logical.",
    "walsender|wal sender": "Run ALTER ROLE ... REPLICATION on the source. On Amazon RDS, grant"
    " rds_replication instead.",
    "pg_hba": "Let this server's address connect to the source.",
    "password": "Check the role and the password in the source's address.",
}
#: With these, libpq would take a part of the password for the host, and name it in its error.
_UNESCAPED_PASSWORD = re.compile(r"postgres(ql)?://[^?]*([/@][^?]*@|:[^@]*\?[^=]*@)")

_addresses: list[str] = []


def source_address() -> list[str]:
    return _addresses[-1:]


@contextmanager
def in_hand(address: str) -> Iterator[None]:
    """Within, `pglake.source_address()` returns it."""
    _addresses.append(address)
    try:
        yield
    finally:
        _addresses.pop()


def _reason(error: plpy.SPIError) -> tuple[LakeError, str]:
    failure = postgres.error_of(error)
    if failure.sqlstate == SqlState.QUERY_CANCELED:
        raise failure from None
    return failure, " ".join(failure.message.removeprefix("ERROR:").split())


class Source:
    def __init__(self, endpoint: str) -> None:
        #: Its host and port.
        self.endpoint = endpoint

    def feed(self, local_sql: str, sql: str, columns: int = 1, seconds: int = LONG_SECONDS) -> Any:
        """Runs `sql` there, for a statement here that reads pglake.query_source($1, $2, $3)."""
        try:
            return postgres.value(local_sql, sql, columns, seconds)
        except plpy.SPIError as error:
            failure, reason = _reason(error)
            raise LakeError(failure.sqlstate, f"on the source: {reason}") from None

    def value(self, sql: str, *, columns: int = 1, seconds: int = _QUERY_SECONDS) -> Any:
        """The first value of the last statement, as text."""
        return self.feed("SELECT pglake.query_source($1, $2::int, $3::int)", sql, columns, seconds)

    def json(self, sql: str) -> Any:
        return json.loads(self.value(sql))

    def mark(self) -> str:
        """A flushed position in its WAL, after every transaction that has committed."""
        return str(self.value("SELECT pg_logical_emit_message(true, 'pglake', '')"))


def _connect(address: str) -> Source:
    malformed = invalid(
        "the source's address is not a valid connection string",
        hint="Write postgresql://role:password@host:port/database, with any special"
        " character of the password percent-encoded.",
    )
    if _UNESCAPED_PASSWORD.match(address):
        raise malformed
    try:
        with in_hand(address):
            sql = "SELECT pglake.connect_source(pglake.source_address(), $1::int)"
            return Source(postgres.value(sql, _CONNECT_SECONDS))
    except plpy.SPIError as error:
        failure, reason = _reason(error)
        if failure.sqlstate == SqlState.SYNTAX_ERROR:
            raise malformed from None
        fixes = (fix for sign, fix in _FIXES.items() if re.search(sign, reason, re.IGNORECASE))
        message = f"could not connect to the source: {reason}"
        raise LakeError(SqlState.CONNECTION_FAILURE, message, hint=next(fixes, "")) from None


@contextmanager
def connected(address: str) -> Iterator[Source]:
    source = _connect(address)
    try:
        source.value("; ".join(f"SET {name} = '{value}'" for name, value in _SESSION.items()))
        yield source
    finally:
        postgres.rows("SELECT pglake.disconnect_source()")

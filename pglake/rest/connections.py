"""Connections that are logged in as the client's role: the server has no rights of its own.

All roles and databases share one bounded set, and a request waits for its turn.
"""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import psycopg
from psycopg.conninfo import conninfo_to_dict, make_conninfo
from psycopg.pq import PGconn, Ping

from pglake.rest.failures import Failure, forbidden, unauthorized, unavailable

Connection = psycopg.AsyncConnection[tuple[Any, ...]]

IDLE_SECONDS = 30
#: Also how long a change to pg_hba.conf, or to a password that Postgres does not keep, can take.
LIFE_SECONDS = 300
#: How long to wait when Postgres has no connection to spare.
PATIENCE_SECONDS = 30
LOGINS_AT_ONCE = 4

_SESSION = {
    # Under "trust" or "peer" any password would do.
    "require_auth": "scram-sha-256,md5,password",
    "client_encoding": "UTF8",
    "application_name": "pglake rest",
    "connect_timeout": "30",
}
LOCK_TIMEOUT = "lock_timeout = '30s'"


@dataclass(frozen=True)
class Login:
    role: str
    password: str = field(repr=False)


class _Open(NamedTuple):
    connection: Connection
    key: tuple[Login, str]
    stamp: str | None
    opened_at: float


class _Full(Exception):
    pass


class _NotInPooler(Failure):
    """A pooler may say so before it has looked at the password."""


def _no_warehouse(message: str) -> Failure:
    return Failure(404, "NoSuchWarehouseException", message)


def is_pooled(connection: Connection) -> bool:
    """Behind PgBouncer, a setting or prepared statement must not outlast its transaction."""
    return connection.prepare_threshold is None


async def _set_up(connection: Connection, role: str) -> None:
    await connection.set_isolation_level(psycopg.IsolationLevel.READ_COMMITTED)
    cursor = await connection.execute("SELECT pg_backend_pid(), session_user = %s::name", [role])
    ((process, is_same_role),) = await cursor.fetchall()
    if not is_same_role:
        raise unauthorized("the pooler must log in to Postgres as the client's own role")
    if process == connection.info.backend_pid:
        isolation = "default_transaction_isolation = 'read committed'"
        await connection.execute(f"SET {isolation}; SET {LOCK_TIMEOUT}")
        connection.prepare_threshold = 1


async def _stamp(connection: Connection) -> str | None:
    (row,) = await (await connection.execute("SELECT pglake_internal.login_stamp()")).fetchall()
    stamp: str | None = row[0]
    return stamp


class Connections:
    def __init__(self, url: str, limit: int) -> None:
        self._url, self._limit = url, limit
        self.default_database = str(conninfo_to_dict(url).get("dbname") or "postgres")
        self._turns = asyncio.Semaphore(limit)
        # Commits can wait for locks, and must leave room for readers.
        self._writing_turns = asyncio.Semaphore(max(limit // 2, 1))
        self._login_turns = asyncio.Semaphore(LOGINS_AT_ONCE)
        self._busy = 0
        #: With the time of their last use, oldest first.
        self._idle: list[tuple[_Open, float]] = []

    async def check(self, login: Login) -> None:
        """Postgres judges the password before it looks at the database."""
        async with self._login_turns:
            deadline = time.monotonic() + PATIENCE_SECONDS
            while True:
                try:
                    await (await self._connect(login, self.default_database)).close()
                except _Full:
                    await self._make_room(deadline)
                    continue
                except Failure as failure:
                    if failure.status not in (403, 404) or isinstance(failure, _NotInPooler):
                        raise
                return

    @asynccontextmanager
    async def borrow(self, login: Login, database: str, writes: bool) -> AsyncIterator[Connection]:
        async with AsyncExitStack() as turns:
            if writes:
                await turns.enter_async_context(self._writing_turns)
            await turns.enter_async_context(self._turns)
            self._busy += 1
            try:
                taken = await self._take((login, database))
                try:
                    yield taken.connection
                finally:
                    self._idle.append((taken, time.monotonic()))
            finally:
                self._busy -= 1

    async def close_idle(self, seconds: float = IDLE_SECONDS) -> None:
        while self._idle and self._idle[0][1] <= time.monotonic() - seconds:
            await self._idle.pop(0)[0].connection.close()

    async def _take(self, key: tuple[Login, str]) -> _Open:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while True:
            if found := [i for i, (idle, _) in enumerate(self._idle) if idle.key == key]:
                taken = self._idle.pop(found[-1])[0]
                if await self._is_good(taken):
                    return taken
                await taken.connection.close()
                continue
            if self._busy + len(self._idle) > self._limit:
                await self._idle.pop(0)[0].connection.close()
            try:
                return await self._open(key)
            except _Full:
                await self._make_room(deadline, key)

    @staticmethod
    async def _is_good(taken: _Open) -> bool:
        """After any change to its role, a connection must log in again."""
        if taken.stamp is None or taken.opened_at + LIFE_SECONDS < time.monotonic():
            return False
        try:
            return await _stamp(taken.connection) == taken.stamp
        except psycopg.Error:
            return False

    async def _make_room(self, deadline: float, wanted: tuple[Login, str] | None = None) -> None:
        if time.monotonic() > deadline:
            raise unavailable("Postgres has no connection to spare")
        if self._idle and all(idle.key != wanted for idle, _ in self._idle):
            await self._idle.pop(0)[0].connection.close()
        await asyncio.sleep(0.05)

    async def _open(self, key: tuple[Login, str]) -> _Open:
        connection = await self._connect(*key)
        try:
            await _set_up(connection, key[0].role)
            # A pooler's own connections outlast a role's right to log in.
            if (stamp := await _stamp(connection)) is None and is_pooled(connection):
                raise unauthorized(f'role "{key[0].role}" may no longer log in to this database')
            return _Open(connection, key, stamp, time.monotonic())
        except (psycopg.Error, Failure) as error:
            await connection.close()
            if isinstance(error, psycopg.errors.InvalidSchemaName):
                raise _no_warehouse(f'database "{key[1]}" lacks the extension pglake') from None
            raise

    async def _connect(self, login: Login, database: str) -> Connection:
        target = make_conninfo(
            self._url, **_SESSION, user=login.role, password=login.password, dbname=database
        )
        try:
            return await Connection.connect(target, autocommit=True, prepare_threshold=None)
        except psycopg.OperationalError as error:
            reason = str(error)
        # libpq gives no SQLSTATE for a refused connection. Names in the text are the client's own.
        for name in (login.role, database):
            reason = reason.replace(f'"{name}"', '""')
        if f"no such database: {database}" in reason:
            message = f'the pooler has no database "{database}"'
            raise _NotInPooler(404, "NoSuchWarehouseException", message)
        if any(
            words in reason for words in ("too many", "connection slots", "no more connections")
        ):
            raise _Full
        if 'database "" does not exist' in reason or "not currently accepting" in reason:
            raise _no_warehouse(f'database "{database}" does not exist')
        if "permission denied for database" in reason:
            raise forbidden(f'permission denied for database "{database}"')
        if "authentication method requirement" in reason:
            raise unauthorized("Postgres did not ask for the password: pg_hba.conf must require it")
        is_asked = "authentication failed" in reason
        if not is_asked and await asyncio.to_thread(PGconn.ping, target.encode()) != Ping.OK:
            raise unavailable("Postgres is not accepting connections")
        raise unauthorized(f'Postgres refused the login of role "{login.role}"')

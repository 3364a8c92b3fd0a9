"""One request of a client that has logged in: its checked parts, and its connection."""

import base64
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any, TypeVar
from urllib.parse import unquote_plus

import orjson
from psycopg.pq import TransactionStatus
from psycopg.sql import Composed
from starlette.requests import Request
from starlette.responses import Response

from pglake.iceberg.schemas import Json
from pglake.rest.connections import LOCK_TIMEOUT, Connection, is_pooled
from pglake.rest.failures import Failure, bad_request
from pglake.types import MAX_NAME_BYTES

T = TypeVar("T")

#: Joins the levels of a namespace. No schema that is served has it in its name.
SEPARATOR = "\x1f"
_REQUIRED: Any = object()
_NOUNS: dict[type, str] = {
    str: "a string",
    int: "an integer",
    bool: "true or false",
    list: "an array",
    dict: "an object",
}


async def read_body(request: Request, limit: int) -> bytes:
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > limit:
            raise Failure(413, "BadRequestException", f"the request is over {limit} bytes long")
    return bytes(body)


def parse_body(body: bytes) -> Json:
    try:
        parsed = orjson.loads(body)
    except ValueError as error:
        raise bad_request(f"the request is not JSON: {error}") from None
    if not isinstance(parsed, dict):
        raise bad_request("the request must be a JSON object")
    return parsed


def member(of: Json, key: str, kind: type[T], default: T = _REQUIRED) -> T:
    value = of.get(key)
    if value is None and default is not _REQUIRED:
        return default
    if type(value) is not kind:
        raise bad_request(f'"{key}" must be {_NOUNS[kind]}')
    return value


def members(of: Json, key: str, kind: type[T], default: list[T] = _REQUIRED) -> list[T]:
    items: list[T] = member(of, key, list, default)
    if any(type(item) is not kind for item in items):
        raise bad_request(f'each item of "{key}" must be {_NOUNS[kind]}')
    return items


def properties(of: Json, key: str) -> dict[str, str]:
    found: dict[str, str] = member(of, key, dict, {})
    if any(type(value) is not str for value in found.values()):
        raise bad_request(f'each value of "{key}" must be a string')
    return found


def is_name(name: str) -> bool:
    """Postgres would cut a longer one short, and so find something else."""
    return 0 < len(name.encode()) <= MAX_NAME_BYTES and not {"\0", SEPARATOR} & set(name)


def new_name(name: str) -> str:
    if not is_name(name):
        raise bad_request(f'"{name[:100]}" is no name: it must have 1 to {MAX_NAME_BYTES} bytes')
    return name


def identifier(of: Json, key: str) -> tuple[str, str]:
    table: Json = member(of, key, dict)
    return SEPARATOR.join(members(table, "namespace", str)), member(table, "name", str)


def path_part(request: Request, name: str) -> str:
    """Java writes a space as a plus sign."""
    return unquote_plus(request.path_params[name])


def json_reply(content: Json, headers: dict[str, str] | None = None) -> Response:
    return Response(orjson.dumps(content), headers=headers, media_type="application/json")


def no_content() -> Response:
    return Response(status_code=204)


@dataclass
class Call:
    request: Request
    body: Json
    role: str
    database: str
    connection: Connection

    @property
    def namespace(self) -> str:
        return path_part(self.request, "namespace")

    @property
    def table(self) -> str:
        return path_part(self.request, "table")

    @property
    def view(self) -> str:
        return path_part(self.request, "view")

    @asynccontextmanager
    async def transaction(self) -> AsyncIterator[None]:
        async with self.connection.transaction():
            if is_pooled(self.connection):
                await self.connection.execute(f"SET LOCAL {LOCK_TIMEOUT}")
            yield

    async def rows(self, sql: str | Composed, *values: object) -> list[tuple[Any, ...]]:
        is_alone = self.connection.info.transaction_status == TransactionStatus.IDLE
        if is_alone and is_pooled(self.connection):
            async with self.transaction():
                return await self.rows(sql, *values)
        cursor = await self.connection.execute(sql, values or None)
        return await cursor.fetchall() if cursor.pgresult and cursor.pgresult.nfields else []

    async def value(self, sql: str | Composed, *values: object) -> Any:
        """The first column of the first row, or None."""
        found = await self.rows(sql, *values)
        return found[0][0] if found else None

    async def page(self, sql: str, *values: object) -> tuple[Sequence[str], str | None]:
        """Some of the names that the query gives, and the token for those that follow."""
        query = self.request.query_params
        try:
            size = min(int(query["pageSize"]), 1 << 31) if "pageSize" in query else None
            after = base64.b16decode(query.get("pageToken", "")).decode()
        except ValueError:
            raise bad_request("pageSize or pageToken is malformed") from None
        if size is not None and size < 1:
            raise bad_request("pageSize must be at least 1")
        found = await self.rows(
            f'SELECT name FROM ({sql}) listed (name) WHERE name::text COLLATE "C" > %s '
            'ORDER BY name::text COLLATE "C" LIMIT %s',
            *values,
            after,
            size and size + 1,
        )
        names = [name for (name,) in found[:size]]
        is_last = len(names) == len(found)
        return names, None if is_last else base64.b16encode(names[-1].encode()).decode()

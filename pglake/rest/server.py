"""The Iceberg REST catalog: its routes, and the process that serves them."""

import asyncio
import socket
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from pathlib import Path
from urllib.parse import quote

import psycopg
import uvicorn
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from pglake.errors import LakeError
from pglake.rest import calls, changes, loading, namespaces, views
from pglake.rest.calls import Call
from pglake.rest.connections import IDLE_SECONDS, Connections
from pglake.rest.failures import Failure, bad_request, failure_of
from pglake.rest.tokens import Tokens

Operation = Callable[[Call], Awaitable[Response]]

_NAMESPACE = "/v1/{prefix}/namespaces/{namespace}"
_TABLE = _NAMESPACE + "/tables/{table}"
_OPERATIONS: dict[str, dict[str, Operation]] = {
    _TABLE: {
        "GET": loading.load,
        "HEAD": loading.check,
        "POST": changes.commit,
        "DELETE": changes.drop,
    },
    _TABLE + "/credentials": {"GET": loading.credentials},
    _TABLE + "/unregister": {"POST": changes.unregister},
    # Reports are accepted, and not kept.
    _TABLE + "/metrics": {"POST": loading.check},
    _NAMESPACE: {"GET": namespaces.load, "HEAD": namespaces.check, "DELETE": namespaces.drop},
    _NAMESPACE + "/properties": {"POST": namespaces.update_properties},
    _NAMESPACE + "/tables": {"GET": loading.list_all, "POST": changes.create},
    _NAMESPACE + "/register": {"POST": changes.register},
    _NAMESPACE + "/views": {"GET": views.list_all, "POST": views.create},
    _NAMESPACE + "/views/{view}": {
        "GET": views.load,
        "HEAD": views.check,
        "POST": views.commit,
        "DELETE": views.drop,
    },
    "/v1/{prefix}/views/rename": {"POST": views.rename},
    "/v1/{prefix}/namespaces": {"GET": namespaces.list_all, "POST": namespaces.create},
    "/v1/{prefix}/tables/rename": {"POST": changes.rename},
    "/v1/{prefix}/transactions/commit": {"POST": changes.commit_several},
}


async def _config(call: Call) -> Response:
    endpoints = [f"{method} {path}" for path, methods in _OPERATIONS.items() for method in methods]
    overrides = {"prefix": quote(call.database, safe="")}
    return calls.json_reply({"defaults": {}, "overrides": overrides, "endpoints": endpoints})


async def _error_reply(_: Request, error: Exception) -> Response:
    match error:
        case Failure():
            failure = error
        case psycopg.Error() | LakeError():
            failure = failure_of(error)
        case HTTPException(status_code=status):
            failure = Failure(status, "UnsupportedOperationException", "there is no such operation")
        case ClientDisconnect():
            failure = bad_request("the request is incomplete")
        case _:
            failure = Failure(500, "InternalServerError", "internal error: the log has more")
    content = {"message": failure.message, "type": failure.kind, "code": failure.status}
    headers = {"WWW-Authenticate": "Bearer"} if failure.status == 401 else None
    return JSONResponse({"error": content}, failure.status, headers)


class Catalog:
    """The ASGI application."""

    def __init__(self, url: str, connections: int, max_request_bytes: int) -> None:
        self._connections = Connections(url, connections)
        self._tokens = Tokens(self._connections)
        self._max_request_bytes = max_request_bytes
        paths: dict[str, dict[str, Operation]] = {**_OPERATIONS, "/v1/config": {"GET": _config}}
        routes = [self._route(path, operations) for path, operations in paths.items()]
        expected = Failure, psycopg.Error, LakeError, HTTPException, ClientDisconnect, Exception
        self._application = Starlette(
            routes=[*routes, Route("/v1/oauth/tokens", self._tokens.grant, methods=["POST"])],
            exception_handlers=dict.fromkeys(expected, _error_reply),
            lifespan=self._lifespan,
        )
        self._application.router.redirect_slashes = False

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            # A name may hold a slash, so the path is split before it is decoded.
            scope["path"] = scope["raw_path"].decode(errors="replace")
        await self._application(scope, receive, send)

    def _route(self, path: str, operations: dict[str, Operation]) -> Route:
        async def endpoint(request: Request) -> Response:
            operation = operations.get(request.method) or operations["GET"]
            login, database = self._tokens.login_of(request), self._database(request)
            body = {}
            if request.method == "POST" and operation is not changes.unregister:
                body = calls.parse_body(await calls.read_body(request, self._max_request_bytes))
            writes = request.method in ("POST", "DELETE") and operation is not loading.check
            async with self._connections.borrow(login, database, writes) as connection:
                return await operation(Call(request, body, login.role, database, connection))

        return Route(path, endpoint, methods=list(operations))

    def _database(self, request: Request) -> str:
        if "prefix" in request.path_params:
            name = calls.path_part(request, "prefix")
        else:
            name = request.query_params.get("warehouse") or self._connections.default_database
        if not calls.is_name(name):
            raise Failure(404, "NoSuchWarehouseException", "a warehouse is the name of a database")
        return name

    @asynccontextmanager
    async def _lifespan(self, _: Starlette) -> AsyncIterator[None]:
        async def sweep() -> None:
            while True:
                await asyncio.sleep(IDLE_SECONDS / 10)
                await self._connections.close_idle()

        sweeper = asyncio.create_task(sweep())
        yield
        sweeper.cancel()
        await self._connections.close_idle(0)


def serve(
    catalog: Catalog,
    address: tuple[str, int],
    certificate: Path | None,
    key: Path | None,
    announce: Callable[[], None],
) -> None:
    """Until a signal ends it. A port or certificate that will not do is an OSError."""
    config = uvicorn.Config(
        catalog,
        ssl_certfile=certificate,
        ssl_keyfile=key,
        log_level="warning",
        access_log=False,
        server_header=False,
        proxy_headers=False,
        ws="none",
        # Longer than clients keep a connection, so that none is closed under a commit.
        timeout_keep_alive=300,
        timeout_graceful_shutdown=5,
    )
    config.load()
    family = socket.AF_INET6 if ":" in address[0] else socket.AF_INET
    with socket.create_server(address, family=family, backlog=config.backlog) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        announce()
        uvicorn.Server(config).run([listener])

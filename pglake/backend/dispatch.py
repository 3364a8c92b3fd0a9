"""The one entry from PL/Python."""

import json
from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import Any

import plpy

from pglake.backend.hooks import HOOKS, QUESTIONS, Json, call, hook
from pglake.errors import LakeError, SqlState
from pglake.versions import require_same_as_library

#: Imported in this order until one has what is asked for, so a first query loads only a few.
MODULES = [
    "catalog",
    "facts",
    "inputs",
    "privileges",
    "commit",
    "bulk_copy",
    "ddl",
    "copy_files",
    "foreign_tables",
    "file_functions",
    "caches",
    "vacuum",
    "history",
    "dropped",
    "receipts",
    "outside_columns",
    "belongings",
    "open_catalog",
    "namespaces",
    "lending",
    "files_in_place",
    "credentials",
    "servers",
    "importing",
    "mirrors",
    "catalog_trial",
    "jobs",
    "ownership",
    "labels",
    "activity",
    "pipelines.pipeline_functions",
    "pipelines.rollup_functions",
]


def _find(registry: dict[str, Callable[..., Any]], name: str) -> Callable[..., Any]:
    for module in MODULES:
        if name in registry:
            break
        import_module(f"pglake.backend.{module}")
    return registry[name]


@hook
def answer(asked: str) -> list[str]:
    name, *arguments = json.loads(asked)
    reply = _find(QUESTIONS, name)(*arguments)
    return [reply if isinstance(reply, Json) else json.dumps(reply)]


@cache
def _check_version() -> None:
    library = plpy.execute("SELECT pglake.library_version() AS version")[0]["version"]
    require_same_as_library("Python package", library)


def dispatch(name: str, user: str, generation: int, arguments: list[str]) -> list[object]:
    """The hook's results after a None, or else an error's SQLSTATE, message, detail and hint."""
    outer = call.user
    call.user, call.generation = int(user) or outer, generation
    try:
        _check_version()
        return [None, *(_find(HOOKS, name)(*arguments) or ())]
    except LakeError as error:
        return [error.sqlstate, error.message, error.detail, error.hint]
    except plpy.SPIError as error:
        detail, hint = error.spidata[1:3]
        return [_sqlstate(error.spidata[0]), str(error), detail or "", hint or ""]
    except Exception as error:
        from traceback import format_exc

        plpy.log(format_exc())
        detail = "The server log has more."
        return [SqlState.INTERNAL_ERROR, f"internal error in pglake: {error!r}", detail, ""]
    finally:
        call.user = outer


def _sqlstate(packed: int) -> str:
    return "".join(chr(ord("0") + (packed >> shift & 0x3F)) for shift in range(0, 30, 6))

"""The one entry from PL/Python. Every version's `pglake.load_package` imports it by this name."""

import json
from functools import cache
from importlib import import_module
from typing import Any

import plpy

from pglake.backend import handlers
from pglake.backend.runtime import postgres
from pglake.backend.runtime.calls import Json, call
from pglake.errors import LakeError, SqlState
from pglake.versions import require_same_as_library

_VERSIONS = """
SELECT library, coalesce(extversion, library) AS extension, age(e.xmin) <= 0 AS is_changing
FROM pglake.library_version() library LEFT JOIN pg_extension e ON extname = 'pglake'
"""

#: C puts this before a handler's name where PL/Python cannot run SQL.
_PARALLEL = "parallel:"
#: And then this, where a table may be on a branch.
_BRANCH = "branch:"

_versions_agree = False


@cache
def _function(path: str) -> Any:
    module, _, name = path.rpartition(".")
    return getattr(import_module(f"pglake.backend.{module}"), name)


def answer(asked: str) -> list[str]:
    name, *arguments = json.loads(asked)
    reply = _function(handlers.QUESTIONS[name])(*arguments)
    return [reply if isinstance(reply, Json) else json.dumps(reply)]


def run_job(job: str) -> list[bool]:
    found = postgres.rows("SELECT task, subject FROM pglake.jobs WHERE id = $1::int8", job)
    return [True for row in found if _function(handlers.TASKS[row["task"]])(row["subject"])]


def _check_versions() -> None:
    """Until they are found to agree. An update's own scripts run between two versions."""
    global _versions_agree
    (found,) = postgres.rows(_VERSIONS)
    require_same_as_library("Python package", found["library"])
    _versions_agree = found["extension"] == found["library"]
    if not (_versions_agree or found["is_changing"]):
        raise LakeError(
            SqlState.OBJECT_NOT_IN_PREREQUISITE_STATE,
            f'extension "pglake" has version {found["extension"]} in this database,'
            f" but the server runs version {found['library']}",
            hint="If the server's is the older one, restart it."
            " Otherwise run ALTER EXTENSION pglake UPDATE.",
        )


def dispatch(name: str, user: str, generation: int, arguments: list[str]) -> list[object]:
    """The handler's results after a None, or else an error's SQLSTATE, message, detail and hint."""
    outer = call.user, call.is_parallel, call.uses_branches
    call.is_parallel, name = name.startswith(_PARALLEL), name.removeprefix(_PARALLEL)
    call.uses_branches, name = name.startswith(_BRANCH), name.removeprefix(_BRANCH)
    call.user, call.generation = int(user) or call.user, generation
    try:
        if not _versions_agree:
            _check_versions()
        path = handlers.FOR_C.get(name) or handlers.SQL_FUNCTIONS[name]
        return [None, *(_function(path)(*arguments) or ())]
    except (LakeError, plpy.SPIError) as raised:
        told = raised if isinstance(raised, LakeError) else postgres.error_of(raised)
        return [told.sqlstate, told.message, told.detail, told.hint]
    except plpy.Error as error:  # such as a cancel that came while a notice was sent
        return [getattr(error, "sqlstate", None) or SqlState.INTERNAL_ERROR, str(error), "", ""]
    except MemoryError:
        return [SqlState.OUT_OF_MEMORY, "out of memory", "", ""]
    except Exception:
        from traceback import format_exc

        plpy.log(format_exc())
        message = f'internal error in pglake during "{name}"'
        return [SqlState.INTERNAL_ERROR, message, "", "The server log has the details."]
    finally:
        call.user, call.is_parallel, call.uses_branches = outer

"""What lake.ingest needs to know of the pipeline whose command has called it."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from pglake.backend.runtime import postgres
from pglake.backend.runtime.calls import call


class PipelineCommand:
    def __init__(self, with_rows: Callable[[str], str]) -> None:
        #: Puts the relations new_rows and old_rows before a query.
        self.with_rows = with_rows
        self.schemas: list[str] = []

    def scratch_schema(self) -> str:
        """A pipeline cannot create temporary tables. Nobody else ever sees this schema."""
        sql = """SELECT format('pglake_batch_%s_%s_%s', pg_backend_pid(), $1, $2::oid) AS name,
                        $2::oid::regrole::text AS owner"""
        (schema,) = postgres.rows(sql, len(_running), call.user)
        if schema["name"] not in self.schemas:
            postgres.execute(f"CREATE SCHEMA {schema['name']} AUTHORIZATION {schema['owner']}")
            self.schemas.append(schema["name"])
        return str(schema["name"])


_running: list[PipelineCommand] = []


def current() -> PipelineCommand | None:
    return _running[-1] if _running else None


def reads_rows(query: object) -> bool:
    return bool(_running and re.search(r"\b(new|old)_rows\b", str(query), re.IGNORECASE))


@contextmanager
def running(with_rows: Callable[[str], str]) -> Iterator[None]:
    """A command that fails takes its schemas along."""
    _running.append(command := PipelineCommand(with_rows))
    try:
        yield
    finally:
        _running.pop()
    for schema in command.schemas:
        postgres.execute(f"DROP SCHEMA IF EXISTS {schema} CASCADE")

"""Work that background workers repeat, each run in a transaction of its own."""

from collections.abc import Callable
from importlib import import_module

from pglake.backend import postgres
from pglake.backend.hooks import hook

#: A module's own function, which gets the subject. A true result asks for another run at once.
Task = Callable[[str], object]

#: The names under which tasks are stored, which stay when code moves.
_TASKS = {
    "flush": "buffers.flush",
    "follow": "importing.follow",
    "listing": "listings.publish",
    "mirror": "mirrors.synchronize",
    "pipeline": "pipelines.runs.run_scheduled",
}
_NAMES = {f"pglake.backend.{path}": name for name, path in _TASKS.items()}


def _name_of(task: Task) -> str:
    return _NAMES[f"{task.__module__}.{task.__name__}"]


def schedule(task: Task, subject: object, every: str, *, first_in: str = "0") -> None:
    """From the commit on. `every` and `first_in` are intervals."""
    postgres.execute_latest(
        """INSERT INTO pglake.jobs (task, subject, every, due_at)
           VALUES ($1, $2, $3::interval, now() + $4::interval)
           ON CONFLICT (task, subject)
           DO UPDATE SET every = excluded.every, due_at = excluded.due_at""",
        _name_of(task),
        str(subject),
        every,
        first_in,
    )
    postgres.rows("SELECT pglake.wake_scheduler()")


def unschedule(task: Task, subject: object) -> None:
    """A run that has been claimed still takes place."""
    sql = "DELETE FROM pglake.jobs WHERE task = $1 AND subject = $2"
    postgres.execute_latest(sql, _name_of(task), str(subject))


def is_scheduled(task: Task, subject: object) -> bool:
    sql = "SELECT true FROM pglake.jobs WHERE task = $1 AND subject = $2"
    return bool(postgres.value(sql, _name_of(task), str(subject)))


@hook
def run_job(job: str) -> list[bool]:
    for row in postgres.rows("SELECT task, subject FROM pglake.jobs WHERE id = $1::int8", job):
        module, _, function = f"pglake.backend.{_TASKS[row['task']]}".rpartition(".")
        if getattr(import_module(module), function)(row["subject"]):
            return [True]
    return []

"""Work that background workers repeat, each run in a transaction of its own."""

from typing import Literal

from pglake.backend.runtime import postgres

#: As pglake.jobs stores them. `handlers.TASKS` has their functions.
Task = Literal["flush", "follow", "listing", "mirror", "pipeline", "sync", "tier"]


def schedule(task: Task, subject: object, every: str, *, first_in: str = "0") -> None:
    """From the commit on. `every` and `first_in` are intervals."""
    postgres.execute_latest(
        """INSERT INTO pglake.jobs (task, subject, every, due_at)
           VALUES ($1, $2, $3::interval, now() + $4::interval)
           ON CONFLICT (task, subject)
           DO UPDATE SET every = excluded.every, due_at = excluded.due_at""",
        task,
        str(subject),
        every,
        first_in,
    )
    postgres.rows("SELECT pglake.wake_scheduler()")


def unschedule(task: Task, subject: object) -> None:
    """A run that has been claimed still takes place."""
    sql = "DELETE FROM pglake.jobs WHERE task = $1 AND subject = $2"
    postgres.execute_latest(sql, task, str(subject))


def is_scheduled(task: Task, subject: object) -> bool:
    sql = "SELECT true FROM pglake.jobs WHERE task = $1 AND subject = $2"
    return bool(postgres.value(sql, task, str(subject)))


def clear_failure(task: Task, subject: object) -> None:
    """After the job's work has been done by hand. A worker that has its row records its own end."""
    sql = """UPDATE pglake.jobs SET failures = 0, error = NULL
             WHERE id = (SELECT id FROM pglake.jobs
                         WHERE task = $1 AND subject = $2 AND failures > 0
                         FOR UPDATE SKIP LOCKED)"""
    postgres.execute_latest(sql, task, str(subject))

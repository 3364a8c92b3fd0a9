import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager


def wait_until(condition, seconds=60):
    """Returns the condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still false after {seconds} s: {condition}"
        time.sleep(0.02)
    return value


@contextmanager
def blocked(watcher, connection, statement):
    """Starts a statement, and gives its future once it waits for a lock."""
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(connection.execute, statement)
        query, pid = "SELECT pg_blocking_pids(%s) <> '{}'", connection.info.backend_pid
        wait_until(lambda: future.done() or watcher.execute(query, [pid]).fetchone()[0])
        assert not future.done()
        yield future

"""Runs the script on its first line of input at a low priority, and ends with its parent."""

import json
import os
import sys
import threading
from pathlib import Path

# Before DuckDB starts its threads, which inherit it. Any lower, and a busy server, which needs
# the copy most, would never get it.
os.nice(10)

import duckdb  # noqa: E402
from pglake_sidecar.duckdb_setup import open_database  # noqa: E402


def _exit_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


def main() -> None:
    job = json.loads(sys.stdin.readline())
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    try:
        # Several threads would leave uneven row groups, and merging those doubles time and size.
        with open_database(Path(job["spill"]), job["memory"], threads=1) as database:
            database.execute(job["script"])
    except duckdb.Error as error:
        sys.exit(str(error).partition("\n")[0])


main()

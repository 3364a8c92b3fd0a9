"""The REST server of a private cluster, as a process in the background.

It holds a lock on its pid file, so a pid that has passed to another process is never signalled.
"""

import fcntl
import os
import signal
import subprocess
import time
from pathlib import Path
from typing import IO

from pglake.cli.programs import Account, SetupError

ANNOUNCEMENT = "Iceberg REST catalog at"
READY_SECONDS = 120


def _lock(file: IO[str]) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


class RestProcess:
    def __init__(self, folder: Path, account: Account) -> None:
        self._pid_file, self._log_file = folder / "rest.pid", folder / "rest.log"
        self._account = account

    def start(self, python: Path, postgres_url: str, port: int) -> None:
        self.stop()
        command = [
            str(python),
            "-m",
            "pglake.cli",
            "rest",
            f"--url={postgres_url}",
            f"--port={port}",
        ]
        with self._pid_file.open("w") as pid_file, self._log_file.open("w") as log:
            fcntl.flock(pid_file, fcntl.LOCK_EX)
            process = subprocess.Popen(
                command,
                env={"HOME": self._account.home},
                cwd="/",
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[pid_file.fileno()],
                start_new_session=True,
                **self._account.identity(),
            )
            pid_file.write(str(process.pid))
        deadline = time.monotonic() + READY_SECONDS
        while ANNOUNCEMENT not in self._log_file.read_text():
            if process.poll() is not None or time.monotonic() > deadline:
                self.stop()
                raise SetupError(f"the REST server did not start:\n{self._log_file.read_text()}")
            time.sleep(0.02)

    def stop(self) -> None:
        if not self._pid_file.exists():
            return
        with self._pid_file.open() as pid_file:
            if not _lock(pid_file):
                os.kill(int(pid_file.read()), signal.SIGTERM)
                fcntl.flock(pid_file, fcntl.LOCK_EX)
        self._pid_file.unlink()

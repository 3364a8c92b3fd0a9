"""Running other programs, as ourselves or as the account that owns the server."""

import fcntl
import hashlib
import os
import pwd
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self


class SetupError(Exception):
    """Something the user can put right: shown as a message, without a traceback."""


@dataclass(frozen=True)
class Account:
    name: str
    uid: int
    gid: int
    home: str

    @classmethod
    def for_server(cls) -> Self:
        """Postgres refuses to run as root, so root borrows an unprivileged account."""
        if os.geteuid() != 0:
            entry = pwd.getpwuid(os.geteuid())
        else:
            try:
                entry = pwd.getpwnam("postgres")
            except KeyError:
                entry = pwd.getpwnam("nobody")
        return cls(entry.pw_name, entry.pw_uid, entry.pw_gid, entry.pw_dir)

    @property
    def is_borrowed(self) -> bool:
        return self.uid != os.geteuid()

    def identity(self) -> dict[str, Any]:
        """The arguments that make a subprocess run as this account."""
        groups = os.getgrouplist(self.name, self.gid)
        borrowed = {"user": self.uid, "group": self.gid, "extra_groups": groups}
        return borrowed if self.is_borrowed else {}

    def can_read(self, path: Path) -> bool:
        try:
            run("test", "-r", path, account=self)
        except SetupError:
            return False
        return True

    def take(self, path: Path) -> None:
        if self.is_borrowed:
            os.chown(path, self.uid, self.gid, follow_symlinks=False)

    def make_folder(self, path: Path, mode: int = 0o755) -> None:
        if not path.exists():
            path.mkdir(mode, parents=True)
            self.take(path)

    def write_private(self, path: Path, text: str) -> None:
        write_file(path, text)
        self.take(path)


def write_file(path: Path, text: str, mode: int = 0o600) -> None:
    """Replaces the file in one step, and never writes through a link left in its place."""
    descriptor, draft = tempfile.mkstemp(dir=path.parent)
    with open(descriptor, "w", encoding="utf-8") as file:
        file.write(text)
        file.flush()
        os.fchmod(descriptor, mode)
        os.fsync(descriptor)
    os.replace(draft, path)


def run(
    *command: str | Path,
    account: Account | None = None,
    env: Mapping[str, str] | None = None,
    cwd: Path = Path("/"),
) -> str:
    try:
        result = subprocess.run(
            command,
            env=env,
            cwd=cwd,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            **account.identity() if account else {},
        )
    except OSError as error:
        raise SetupError(f"could not run {command[0]}: {error.strerror}") from error
    if result.returncode != 0:
        raise SetupError(f"{Path(command[0]).name} failed:\n{result.stdout}{result.stderr}".strip())
    return str(result.stdout)


def state_folder() -> Path:
    """Where builds and copies live. Root's own home is closed to the server, so it uses /var."""
    if os.geteuid() == 0:
        return Path("/var/lib/pglake")
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state") / "pglake"


@contextmanager
def workspace(kind: str, *identity: object) -> Iterator[Path]:
    """A lasting folder for this identity, held by one process at a time."""
    digest = hashlib.sha256(repr(identity).encode()).hexdigest()[:12]
    folder = state_folder() / f"{kind}-{digest}"
    folder.mkdir(parents=True, exist_ok=True)
    with open(folder / ".lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield folder

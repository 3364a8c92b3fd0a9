"""A private Postgres cluster with the extension, wholly inside one folder.

cluster.json   password, settings and the clouds' variables, kept for the next start
postgres/      a copy of the installation, with the extension added
data/          the data directory
rest.log       what the REST server reports, if there is one
warehouse/     Iceberg tables, unless another location is given
"""

import json
import os
import re
import secrets
import time
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from urllib.parse import quote

import psycopg

from pglake.cli.installation import Installation, search_path
from pglake.cli.programs import Account, SetupError, run, write_file
from pglake.cli.rest_process import RestProcess
from pglake.cli.runtime import Runtime, runtime_for

LOCATION_SETTING = "pg_lake_iceberg.default_location_prefix"
LIBRARIES_SETTING = "shared_preload_libraries"
READY_SECONDS = 120


@dataclass
class Remembered:
    password: str = field(default_factory=lambda: secrets.token_hex(16))
    pg_config: str | None = None
    pg_ctl: str = ""
    port: int = 0
    #: 0 for no REST server.
    rest_port: int = 0
    settings: dict[str, str] = field(default_factory=dict)
    aws: dict[str, str] = field(default_factory=dict)


class Cluster:
    def __init__(self, folder: Path) -> None:
        self.folder = folder.resolve()
        self.data_directory = self.folder / "data"
        self.log_file = self.data_directory / "server.log"
        self.socket = self.data_directory / "pgsql_tmp_pglake/socket"
        self.account = Account.for_server()
        self.rest = RestProcess(self.folder, self.account)
        self._memory = self.folder / "cluster.json"
        self.state = Remembered(**json.loads(self._memory.read_text()) if self.exists() else {})

    def exists(self) -> bool:
        return self._memory.exists()

    def url(self, database: str = "postgres", role: str = "postgres") -> str:
        login = f"{quote(role, safe='')}:{quote(self.state.password, safe='')}"
        return f"postgresql://{login}@127.0.0.1:{self.state.port}/{quote(database, safe='')}"

    def address(self) -> str:
        return f"postgresql://127.0.0.1:{self.state.port}/postgres"

    def client(self, program: str) -> Path:
        """A program such as psql, of the server's own version."""
        return Path(self.state.pg_ctl).with_name(program).resolve()

    def up(
        self,
        port: int,
        location: str | None = None,
        pg_config: str | None = None,
        settings: Mapping[str, str] | None = None,
        rest_port: int | None = None,
        password: str | None = None,
    ) -> None:
        """Creates or restarts the cluster. What is not given stays as it was the last time."""
        os.umask(0o022)  # the server's account must be able to read what we make for it
        original = Installation.find(pg_config or self.state.pg_config)
        self._check_version(original)
        chosen = self.state.settings | dict(settings or {})
        default_location = chosen.get(LOCATION_SETTING, str(self.folder / "warehouse"))
        chosen[LOCATION_SETTING] = location_url(location or default_location)
        check_names(chosen)
        self._make_folders(chosen[LOCATION_SETTING])

        runtime = runtime_for(self.account)
        original.compile_bytecode(runtime)
        self.down()
        private = original.private_copy(self.folder / "postgres")
        private.add_extension(runtime)

        self.state.pg_config = str(original.pg_config)
        self.state.pg_ctl = str(private.programs / "pg_ctl")
        self.state.port = port
        self.state.aws = cloud_variables(self.state.aws)
        self._remember()
        if not (self.data_directory / "PG_VERSION").exists():
            self.initialize(private, self.data_directory)

        with_cron = original.has_extension("pg_cron")
        self._configure(runtime, chosen, with_cron)
        self.start()
        self._set_password(password or self.state.password)
        self.state.settings = chosen  # only now: a bad one must not spoil the next start too
        self._remember()
        self._create_extensions(with_cron)
        if rest_port is not None:
            self.state.rest_port = rest_port
        if self.state.rest_port:
            self.rest.start(runtime.python, self.address(), self.state.rest_port)
        self._remember()

    def down(self, mode: str = "fast") -> None:
        if self.exists():
            self.rest.stop()
        self.stop(mode)

    def start(self) -> None:
        self.socket.unlink(missing_ok=True)
        logged = self.log_file.stat().st_size if self.log_file.exists() else 0
        try:
            self._pg_ctl("start", "--log", str(self.log_file), "--timeout", str(READY_SECONDS))
        except SetupError as error:
            raise SetupError(
                f"Postgres did not start:\n{self._log_since(logged) or error}"
            ) from error
        deadline = time.monotonic() + READY_SECONDS
        while not self.socket.exists():
            log = self._log_since(logged)
            if time.monotonic() > deadline or "the pglake sidecar stopped" in log:
                self.stop()
                raise SetupError(f"the sidecar did not start:\n{log}")
            time.sleep(0.02)

    def is_running(self) -> bool:
        try:
            self._pg_ctl("status")
        except SetupError:
            return False
        return True

    def stop(self, mode: str = "fast") -> None:
        if self.exists() and self.is_running():
            self._pg_ctl("stop", "--mode", mode)

    def _log_since(self, position: int) -> str:
        if not self.log_file.exists():
            return ""
        with self.log_file.open("rb") as log:
            log.seek(position)
            return log.read().decode(errors="replace").strip()

    def _configure(self, runtime: Runtime, chosen: dict[str, str], with_cron: bool) -> None:
        settings = {
            "listen_addresses": "127.0.0.1",
            "port": str(self.state.port),
            "unix_socket_directories": "",
            "pglake.python": str(runtime.python),
            "pglake.package": str(runtime.package),
        }
        if with_cron:
            # Its other way, a connection over TCP, would need the password.
            settings |= {"cron.use_background_workers": "on", "max_worker_processes": "16"}
        libraries = ["pglake", with_cron and "pg_cron", chosen.get(LIBRARIES_SETTING)]
        settings |= chosen | {LIBRARIES_SETTING: ",".join(name for name in libraries if name)}
        self.account.write_private(
            self.data_directory / "pglake.conf", configuration_text(settings)
        )

    def _set_password(self, wanted: str) -> None:
        """It may be so already, since ALTER ROLE does not tell us."""
        for known in dict.fromkeys([self.state.password, wanted]):
            try:
                with psycopg.connect(self.url(), password=known, autocommit=True) as connection:
                    if known != wanted:
                        connection.pgconn.change_password(b"postgres", wanted.encode())
            except psycopg.OperationalError as error:
                if "password authentication failed" not in str(error):
                    raise
            else:
                self.state.password = wanted
                return
        raise SetupError("the role postgres has a new password: give it once with --password")

    def _create_extensions(self, with_cron: bool) -> None:
        """In the database postgres. Wherever pglake is already, it gets the installed version."""
        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute("CREATE EXTENSION IF NOT EXISTS pglake CASCADE")
            if (
                with_cron
                and self.state.settings.get("cron.database_name", "postgres") == "postgres"
            ):
                connection.execute("CREATE EXTENSION IF NOT EXISTS pg_cron")
            query = "SELECT datname FROM pg_database WHERE datallowconn AND datconnlimit <> -2"
            databases = [name for (name,) in connection.execute(query)]
        for database in databases:
            with psycopg.connect(self.url(database)) as connection:
                if connection.execute("SELECT FROM pg_extension WHERE extname = 'pglake'").rowcount:
                    connection.execute("ALTER EXTENSION pglake UPDATE")

    def _remember(self) -> None:
        write_file(self._memory, json.dumps(asdict(self.state), indent=2))

    def _check_version(self, installation: Installation) -> None:
        marker = self.data_directory / "PG_VERSION"
        if marker.exists() and (major := int(marker.read_text())) != installation.major:
            raise SetupError(
                f"{self.folder} needs Postgres {major}, not {installation.version}"
                + (": `pglake upgrade` moves it there" if installation.major > major else "")
            )

    def _make_folders(self, location: str) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        for ours in (self.folder / "postgres", self.data_directory):
            if ours.exists() and not self.exists():
                raise SetupError(f"{ours} was not made by pglake: choose another --dir")
        if not self.account.can_read(self.folder):
            if any(self.folder.iterdir()) or not self.account.can_read(self.folder.parent):
                raise SetupError(
                    f'Postgres runs as "{self.account.name}", who cannot reach {self.folder}: '
                    "choose a --dir outside private folders, for example under /var/lib"
                )
            # Root runs what cluster.json names, so the server may enter but not own the folder.
            os.chown(self.folder, -1, self.account.gid)
            self.folder.chmod(0o750)
        self._remember()
        self.account.make_folder(self.data_directory, 0o700)
        if location.startswith("file://"):
            self.account.make_folder(Path(location.removeprefix("file://")))

    def initialize(self, private: Installation, data: Path, *options: str) -> None:
        password_file = self.folder / "password"
        self.account.write_private(password_file, self.state.password)
        try:
            run(
                private.programs / "initdb",
                f"--pgdata={data}",
                *options,
                "--username=postgres",
                f"--pwfile={password_file}",
                "--auth=scram-sha-256",
                "--encoding=UTF8",
                "--locale=C",
                "--lc-ctype=C.UTF-8",
                account=self.account,
                env={"PATH": search_path(private.programs)},
            )
        finally:
            password_file.unlink()
        for name, line in (
            ("postgresql.conf", "include = 'pglake.conf'"),
            # Which counts only once listen_addresses has more than loopback.
            ("pg_hba.conf", "host all all all scram-sha-256"),
        ):
            self.account.write_private(data / name, f"{(data / name).read_text()}{line}\n")

    def _environment(self) -> dict[str, str]:
        programs = Path(self.state.pg_ctl).parent
        return {"PATH": search_path(programs), "HOME": self.account.home, **self.state.aws}

    def _pg_ctl(self, *arguments: str) -> None:
        pg_ctl, env = self.state.pg_ctl, self._environment()
        run(pg_ctl, "--pgdata", self.data_directory, *arguments, account=self.account, env=env)


def cloud_variables(remembered: dict[str, str]) -> dict[str, str]:
    """New keys replace everything, so that an old endpoint or token never goes with them."""
    clouds = ("AWS_", "AZURE_", "GOOGLE_")
    given = {name: value for name, value in os.environ.items() if name.startswith(clouds)}
    return given if "AWS_ACCESS_KEY_ID" in given else remembered | given


def location_url(location: str) -> str:
    return location if "://" in location else f"file://{Path(location).absolute()}"


def check_names(settings: Mapping[str, str]) -> None:
    for name in settings:
        if not re.fullmatch(r"\w+(\.\w+)?", name):
            raise SetupError(f'"{name}" is not the name of a setting')
        if name == "port":
            raise SetupError("give the port with --port")


def configuration_text(settings: Mapping[str, str]) -> str:
    lines = []
    for name, value in settings.items():
        escaped = value.replace("\\", "\\\\").replace("'", "''").replace("\n", "\\n")
        lines.append(f"{name} = '{escaped}'\n")
    return "".join(lines)

"""An application's Postgres, without pglake, whose role is no superuser."""

import shlex
import shutil
import tempfile
from contextlib import contextmanager
from pathlib import Path

import psycopg
from psycopg.pq import PGconn, Ping
from pytest_postgresql.executors import PostgreSQLExecutor

from pglake.cli.installation import Installation
from pglake.cli.ports import free_port
from pglake.cli.programs import Account, run
from support.waiting import wait_until

PASSWORD = "dummy-source-password"


class SourceServer:
    def __init__(self, folder, settings):
        self.port, self.data_directory = free_port(), folder / "data"
        self.programs, account = Installation.find().programs, Account.for_server()
        account.take(folder)
        # pytest-postgresql runs pg_ctl as the caller, and Postgres refuses root.
        borrow = f"setpriv --reuid {account.uid} --regid {account.gid} --clear-groups"
        program = shlex.quote(str(self.programs / "pg_ctl"))
        self._pg_ctl = folder / "pg_ctl"
        self._pg_ctl.write_text(
            f'#!/bin/sh\ncd /\nexec {borrow * account.is_borrowed} {program} "$@"\n'
        )
        self._pg_ctl.chmod(0o755)
        settings = {"listen_addresses": "127.0.0.1", "wal_level": "logical"} | settings
        self._executor = PostgreSQLExecutor(
            executable=str(self._pg_ctl),
            host="127.0.0.1",
            port=self.port,
            datadir=str(self.data_directory),
            unixsocketdir=str(folder),
            logfile=str(folder / "log"),
            startparams="-w",
            dbname="postgres",
            postgres_options=" ".join(f"-c {name}={value}" for name, value in settings.items()),
        )
        self.stop = self._executor.stop

    def start(self):
        """pytest-postgresql waits only for the port."""
        self._executor.start()
        wait_until(lambda: PGconn.ping(self.url("postgres").encode()) == Ping.OK)

    def url(self, database, role="app", port=None):
        return f"postgresql://{role}:{PASSWORD}@127.0.0.1:{port or self.port}/{database}"

    def connect(self, database="postgres", role="app"):
        return psycopg.connect(self.url(database, role), autocommit=True, prepare_threshold=None)

    def execute(self, statement, database="postgres"):
        with self.connect(database, "postgres") as admin:
            admin.execute(statement)

    def new_database(self, name):
        self.execute(f"CREATE DATABASE {name} OWNER app STRATEGY file_copy")
        return self.connect(name)

    def pgbench(self, database, *options):
        return run(self.programs / "pgbench", *options, self.url(database))

    def crash(self):
        run(self._pg_ctl, "restart", "-D", self.data_directory, "-m", "immediate", "-l", self.log)

    @property
    def log(self):
        return Path(self._executor.logfile)


@contextmanager
def source_server(settings=None):
    folder = Path(tempfile.mkdtemp(prefix="pglake-source-", dir="/tmp"))
    server = SourceServer(folder, settings or {})
    try:
        server.start()
        server.execute(f"CREATE ROLE app LOGIN REPLICATION PASSWORD '{PASSWORD}'")
        yield server
    finally:
        server.stop()
        shutil.rmtree(folder)

"""PgBouncer on loopback, in front of the tests' cluster."""

import subprocess
from contextlib import contextmanager

from psycopg.conninfo import make_conninfo
from psycopg.pq import PGconn, Ping

from pglake.cli.ports import free_port
from support.waiting import wait_until


@contextmanager
def pgbouncer(cluster, databases, roles):
    """Yields its URL. Each role has one connection to Postgres, which its clients take turns on."""
    folder, port = cluster.scratch_folder(), free_port()
    (folder / "users").write_text("".join(f'"{r}" "{cluster.state.password}"\n' for r in roles))
    place = f"host=127.0.0.1 port={cluster.state.port}"
    lines = ["[databases]", *(f"{name} = {place} {more}" for name, more in databases.items())]
    lines += [
        "[pgbouncer]",
        "listen_addr = 127.0.0.1",
        f"listen_port = {port}",
        "unix_socket_dir =",
    ]
    lines += ["auth_type = scram-sha-256", f"auth_file = {folder}/users"]
    lines += ["pool_mode = transaction", "default_pool_size = 1"]
    (folder / "pgbouncer.ini").write_text("\n".join(lines))
    url = f"postgresql://127.0.0.1:{port}"
    command = ["/usr/sbin/pgbouncer", "--quiet", folder / "pgbouncer.ini"]
    with subprocess.Popen(command, **cluster.account.identity()) as process:
        try:
            wait_until(lambda: PGconn.ping(make_conninfo(url).encode()) == Ping.OK)
            yield url
        finally:
            process.kill()

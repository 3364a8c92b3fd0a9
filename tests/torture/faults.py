"""What goes wrong. Each fault returns whether it found something to strike."""

import os
import random
import time
from contextlib import suppress

import psutil
import psycopg
from support.faults import FAULTS, limit_file_size
from support.waiting import wait_until

#: How often each comes. Those that restart processes are slow, and so rare.
WEIGHTS = {
    "store_error": 40,
    "cancel": 18,
    "damage_parquet": 18,
    "terminate": 8,
    "damage_native": 5,
    "full_disk": 3,
    "store_outage": 1.5,
    "kill_sidecar": 1.5,
    "store_silence": 0.5,
    "kill_backend": 0.6,
    "kill_server": 0.4,
    "drop_database": 0.5,
}
_BUSY = """SELECT pid FROM pg_stat_activity
           WHERE (application_name = 'torture' OR backend_type LIKE 'pglake %')
             AND state = 'active' ORDER BY pid"""


class Faults:
    def __init__(self, cluster, store, report):
        self._cluster, self._store, self._report = cluster, store, report
        self._chance = random.Random(f"{report.seed} targets")
        self._caches = cluster.data_directory / "pgsql_tmp_pglake"
        self._db = cluster.connect()

    def close(self):
        self._store.coming.clear()
        self._db.close()

    def names(self):
        """Every kind once, and then at random."""
        chance = random.Random(self._report.seed)
        for name in chance.sample([*WEIGHTS], len(WEIGHTS)):
            yield from (name, "store_error", "cancel", "damage_parquet")
        while True:
            yield from chance.choices([*WEIGHTS], [*WEIGHTS.values()])

    def strike(self, name):
        time.sleep(self._chance.uniform(0, 0.2))
        if getattr(self, name)():
            self._report.faults[name] += 1

    def store_error(self):
        return self._spoil([self._chance.choice([f for f in FAULTS if f != "silence"])])

    def store_outage(self):
        """For longer than requests are retried."""
        return self._spoil([self._chance.choice(["500", "late 500", "hang-up"])] * 24)

    def store_silence(self):
        return self._spoil(["silence"])

    def _spoil(self, faults):
        before = self._store.spoiled.total()
        self._store.coming.extend(faults)
        _briefly(lambda: not self._store.coming, 0.5 + len(faults) / 6)
        self._store.coming.clear()
        return self._store.spoiled.total() > before

    def cancel(self):
        return self._signal("pg_cancel_backend")

    def terminate(self):
        return self._signal("pg_terminate_backend")

    def _signal(self, function):
        pid = self._busy_backend()
        return pid and self._db.execute(f"SELECT {function}({pid})").fetchone()[0]

    def _busy_backend(self):
        self._choose_moment()
        pids = _briefly(lambda: self._db.execute(_BUSY).fetchall(), 0.5)
        return pids and self._chance.choice(pids)[0]

    def _choose_moment(self):
        """Often in the middle of a commit."""
        if self._chance.random() < 0.4:
            self._store.saw_write.clear()
            self._store.saw_write.wait(0.5)
            time.sleep(self._chance.uniform(0, 0.01))

    def kill_sidecar(self):
        sidecar = psutil.Process(self._cluster.sidecar_pid())
        self._choose_moment()
        self._kill([sidecar])
        self._await_recovery()
        return True

    def kill_backend(self):
        """Postgres then restarts all of its processes."""
        pid = self._busy_backend()
        victims = [process for process in self._postmaster().children() if process.pid == pid]
        if not self._kill(victims):
            return False
        wait_until(self._has_lost_connection)
        self._await_recovery()
        return True

    def kill_server(self):
        postmaster = self._postmaster()
        self._choose_moment()
        postmaster.suspend()
        self._kill([*postmaster.children(recursive=True), postmaster])
        if not _briefly(lambda: not postmaster.is_running(), 3):
            # In a container whose first process reaps no zombies, Postgres takes this one as alive.
            (self._cluster.data_directory / "postmaster.pid").unlink()
        self._cluster.start()
        self._await_recovery()
        return True

    def _postmaster(self):
        pid = (self._cluster.data_directory / "postmaster.pid").read_text().split()[0]
        return psutil.Process(int(pid))

    def _kill(self, processes):
        killed = [process for process in processes if _is_alive(process) and _kills(process)]
        wait_until(lambda: not any(map(_is_alive, killed)))
        return killed

    def _has_lost_connection(self):
        with suppress(psycopg.OperationalError):
            self._db.execute("SELECT")
        return self._db.closed

    def _await_recovery(self):
        def answers():
            with suppress(psycopg.OperationalError):
                if self._db.closed:
                    self._db = self._cluster.connect()
                return self._db.execute("SELECT FROM lake_engine.cache_status()")

        wait_until(answers, 120)

    def full_disk(self):
        with limit_file_size(self._cluster, self._chance.choice([0, 1000, 10_000])):
            self.damage_parquet()
            time.sleep(0.3)
        return True

    def damage_parquet(self):
        """One that is likely to be read: among the last used, or the largest."""
        folder = self._caches / "files"
        with suppress(FileNotFoundError):
            paths = sorted(folder.glob("*.parquet"), key=os.path.getatime)[-8:]
            largest = sorted(folder.glob("*.parquet"), key=os.path.getsize)[-2:]
            self._busy_backend()
            return self._damage(paths + largest)
        return False

    def damage_native(self):
        return self._damage(sorted(self._caches.glob("native/*.duckdb")))

    def _damage(self, paths):
        if not paths:
            return False
        chance, path = self._chance, self._chance.choice(paths)
        with suppress(FileNotFoundError), path.open("r+b") as file:
            place = chance.randrange(file.seek(0, os.SEEK_END) or 1)
            match chance.choice(["remove", "truncate", "overwrite", "overwrite"]):
                case "remove":
                    path.unlink()
                case "truncate":
                    file.truncate(place)
                case "overwrite":
                    file.seek(place)
                    file.write(chance.randbytes(chance.choice([1, 8, 4096])))
            return True
        return False

    def drop_database(self):
        """One in which background workers are busy."""
        self._db.execute("CREATE DATABASE doomed TEMPLATE with_extension")
        with self._cluster.connect("doomed") as db:
            db.execute("CREATE TABLE t (a int) USING iceberg WITH (flush_interval = '1s')")
            db.execute("INSERT INTO t VALUES (1)")
        visited = "SELECT FROM pg_stat_activity WHERE datname = 'doomed' AND state = 'active'"
        _briefly(lambda: self._db.execute(visited).rowcount, 2)
        self._db.execute("DROP DATABASE doomed")
        return True


def _briefly(condition, seconds):
    deadline = time.monotonic() + seconds
    while not (value := condition()) and time.monotonic() < deadline:
        time.sleep(0.005)
    return value


def _is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def _kills(process):
    with suppress(psutil.NoSuchProcess):
        process.kill()
        return True
    return False

"""Starts the sidecar, in the data directory of the cluster that it serves."""

import gc
import importlib
import logging
import os
import resource
import signal
import sys
import threading
from contextlib import suppress
from pathlib import Path

# Blocked before any library starts a thread, so that only `sigwait` below ever sees them.
_SIGNALS = {signal.SIGHUP, signal.SIGINT, signal.SIGTERM}
signal.pthread_sigmask(signal.SIG_BLOCK, _SIGNALS)
# DuckDB's allocator reads this as it loads. It would give freed memory back within a second, and
# the next query would spend a tenth of its time on page faults.
os.environ.setdefault("DUCKDB_JE_MALLOC_CONF", "dirty_decay_ms:10000,muzzy_decay_ms:10000")

import pglake_sidecar  # noqa: E402
from pglake import __version__  # noqa: E402
from pglake_sidecar.services import Services  # noqa: E402
from pglake_sidecar.wire.handlers import load_handlers  # noqa: E402
from pglake_sidecar.wire.server import Server  # noqa: E402

FOLDER = Path("pgsql_tmp_pglake")

#: These would otherwise be loaded during somebody's first query.
LAZY_MODULES = [
    "numpy.ma",
    "numpy.random",
    "pyarrow.compute",
    "pyarrow.dataset",
    "pyarrow.ipc",
    "pyarrow.parquet",
]

_log = logging.getLogger("pglake_sidecar")


def main() -> None:
    logging.addLevelName(logging.INFO, "LOG")
    _log.setLevel(logging.INFO)
    logging.basicConfig(format="%(asctime)s pglake sidecar %(levelname)s:  %(message)s")
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    # If memory runs out, let the kernel end this process: the death of a backend restarts them all.
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")
    # A tiny query should not wait long for the interpreter while another request holds it.
    sys.setswitchinterval(0.001)
    for module in LAZY_MODULES:
        importlib.import_module(module)
    services = Services(FOLDER)
    server = Server(load_handlers(pglake_sidecar, services.by_type()))
    # The collector need not walk through the libraries again and again.
    gc.freeze()
    listener = server.listen(FOLDER / "socket")
    threading.Thread(target=server.serve, args=(listener,), daemon=True).start()
    _log.info("version %s is ready, as process %d", __version__, os.getpid())
    while signal.sigwait(_SIGNALS) == signal.SIGHUP:
        try:
            services.reload()
        except Exception:
            _log.exception("could not apply the new settings")
    # Nothing here needs saving, and running queries would hold up an orderly exit.
    os._exit(0)


main()

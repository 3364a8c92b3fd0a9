import argparse
import logging
import sys
import tempfile
from pathlib import Path

from support.peers.minio import Minio, use_only_test_credentials

from torture import run, syncing

parser = argparse.ArgumentParser(prog="make torture")
parser.add_argument("--seed", type=int, default=1)
parser.add_argument("--faults", type=int, default=1200)
parser.add_argument("--seconds", type=int, default=900, help="after which no more faults come")
parser.add_argument("--sync", action="store_true", help="a sync of another server")
options = parser.parse_args()

use_only_test_credentials()
logging.getLogger("pyiceberg").setLevel(logging.ERROR)
with tempfile.TemporaryDirectory() as folder:
    minio = Minio(Path(folder))
    try:
        minio.start()
        torture = syncing.torture if options.sync else run.torture
        report = torture(minio, options.seed, options.faults, options.seconds)
    finally:
        minio.stop()
print(report)
sys.exit(bool(report.findings))

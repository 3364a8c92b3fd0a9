"""Benchmarks: each times pglake against a baseline in the same run."""

import sys
from pathlib import Path

ROOT = Path(__file__).parent.parent
sys.path.append(str(ROOT / "tests"))  # its `support` package starts Postgres and MinIO

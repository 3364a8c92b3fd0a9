"""The `pglake` command, run as a user runs it."""

import subprocess
import sys

from support import sanitizer

PROGRAM = ["-P", sanitizer.__file__] if sanitizer.LIBRARIES else ["-m", "pglake.cli"]


def pglake(*arguments, env=None, status=0):
    """Its output, and after a failure its messages too."""
    command = [sys.executable, *PROGRAM, *map(str, arguments)]
    result = subprocess.run(command, env=env, capture_output=True, text=True)
    assert result.returncode == status, result.stdout + result.stderr
    assert "Traceback" not in result.stderr
    return result.stdout + result.stderr if status else result.stdout

"""The Python that the server runs: ours, or a copy where the server's account cannot reach ours."""

import os
import shlex
import shutil
import sys
import sysconfig
from collections.abc import Collection
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from pglake.cli.programs import Account, run, workspace, write_file


def package_folder(name: str) -> Path:
    spec = find_spec(name)
    assert spec and spec.origin
    return Path(spec.origin).parent


PACKAGES = {name: package_folder(name) for name in ("pglake", "pglake_sidecar")}
LIBRARIES = Path(sysconfig.get_path("platlib"))
INTERPRETER = Path(sys.executable).resolve()


@dataclass(frozen=True)
class Runtime:
    python: Path
    package: Path


def runtime_for(account: Account) -> Runtime:
    # The server's account cannot save bytecode, and every new connection would compile again.
    run(sys.executable, "-m", "compileall", "-q", *PACKAGES.values())
    needed = [Path(sys.executable), LIBRARIES, *(p / "__init__.py" for p in PACKAGES.values())]
    if all(map(account.can_read, needed)):
        return Runtime(Path(sys.executable), PACKAGES["pglake"])
    with workspace("runtime", sys.prefix) as folder:
        return copy_runtime(folder, account)


def copy_runtime(folder: Path, account: Account) -> Runtime:
    libraries = folder / "site-packages"
    mirror(LIBRARIES, libraries, skip=PACKAGES.keys())
    for name, source in PACKAGES.items():
        mirror(source, libraries / name)

    python, variables = INTERPRETER, {"PYTHONPATH": libraries}
    if not account.can_read(python):
        home = folder / "interpreter"
        mirror(Path(sys.base_prefix, "lib"), home / "lib", skip={"site-packages"})
        python = home / "python"
        copy_if_changed(INTERPRETER, python)
        variables |= {"PYTHONHOME": home, "LD_LIBRARY_PATH": home / "lib"}

    exports = "".join(f"export {k}={shlex.quote(str(v))}\n" for k, v in variables.items())
    launcher = folder / "python"
    write_file(launcher, f'#!/bin/sh\n{exports}exec {shlex.quote(str(python))} -S "$@"\n', 0o755)
    return Runtime(launcher, libraries / "pglake")


def mirror(source: Path, target: Path, skip: Collection[str] = ()) -> None:
    target.mkdir(parents=True, exist_ok=True)
    names = {path.name for path in source.iterdir() if path.exists()}.difference(skip)
    for name in set(os.listdir(target)).difference(names, skip):
        if (target / name).is_dir():
            shutil.rmtree(target / name)
        else:
            (target / name).unlink()
    for name in names:
        if (source / name).is_dir():
            mirror(source / name, target / name, skip)
        else:
            copy_if_changed(source / name, target / name)


def copy_if_changed(source: Path, target: Path) -> None:
    """Keeps the time, which bytecode is checked against, and leaves a file in use intact."""
    wanted = source.stat()
    if target.exists():
        found = target.stat()
        if (found.st_size, found.st_mtime_ns) == (wanted.st_size, wanted.st_mtime_ns):
            return
        target.unlink()
    shutil.copy2(source, target)
    target.chmod(0o755 if wanted.st_mode & 0o100 else 0o644)

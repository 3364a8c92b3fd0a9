"""Runs one of Postgres's tests, and cuts what it prints into parts that can be compared."""

import os
import re
import subprocess
from pathlib import Path
from typing import NamedTuple

from pglake.cli.installation import Installation
from pglake.cli.programs import run, state_folder

#: Makes the tables that the other regression tests read.
SETUP = "test_setup"
REGRESSION = """create_index index_including index_including_gist constraints foreign_key indexing
    insert_conflict update delete merge returning portals portals_p2 hash_index gin gist"""
ISOLATION = """aborted-keyrevoke alter-table-1 delete-abort-savept* drop-index-concurrently-1
    eval-plan-qual* fk-* insert-conflict-* lock-committed-* lock-update-* merge-* multiple-cic
    multixact-* nowait* partition-key-update-* propagate-lock-delete read-write-unique*
    referential-integrity reindex-concurrently ri-trigger skip-locked* tuplelock-*
    update-locked-tuple"""
SECONDS = 300

#: They would be heap tables on both sides.
_TEMPORARY = re.compile(r"(?i)\b(create) temp(?:orary)? (table\b(?![^;]*on commit))")
_NEW_ROLE = re.compile(r"(?im)^(create (?:role|user) [^;]*);")
_OUR_NOTICES = re.compile(
    r"(?m)^.*NOTICE:  (other engines will see|Iceberg table \S+ is logged).*\n((DETAIL|HINT):.*\n)*"
)
_PLAN = re.compile(r"(?is)\s*(explain\b|select explain_|<\.\.\. completed>\nexplain_)")


class Part(NamedTuple):
    """A statement with its output, or a permutation of steps with theirs."""

    text: str
    essence: object


def sources():
    folder = state_folder() / f"postgres-tests-{Installation.find().major}"
    assert folder.exists(), f"{folder} is missing: run `make conformance`"
    return folder


def names(patterns):
    return [
        path.stem
        for pattern in patterns or [*REGRESSION.split(), *ISOLATION.split()]
        for files in (f"regress/sql/{pattern}.sql", f"isolation/specs/{pattern}.spec")
        for path in sorted(sources().glob(files))
    ]


def is_regression_test(name):
    return (sources() / f"regress/sql/{name}.sql").exists()


def _output(command, script, **variables):
    result = subprocess.run(
        command,
        input=script,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        env=os.environ | variables,
        encoding="utf-8",
        errors="replace",
        timeout=SECONDS,
    )
    return _OUR_NOTICES.sub("", result.stdout)


def _essence(text):
    """Rows come in any order unless one is asked for, and plans may differ."""
    if _PLAN.match(text):
        return re.findall(r"ERROR.*|Tuples: .*\S", text)
    return text if re.search(r"(?i)order\s+by", text) else sorted(text.splitlines())


def _regression(cluster, database, name):
    folder = sources() / "regress"
    script = (folder / f"sql/{name}.sql").read_text()
    script = _NEW_ROLE.sub(r"\1 IN ROLE lake_read_write;", _TEMPORARY.sub(r"\1 \2", script))
    # The time that follows each statement's output marks its end.
    options = ["--no-psqlrc", "--echo-queries", "--no-align", "--set=HIDE_TABLEAM=on"]
    printed = _output(
        [cluster.client("psql"), *options, cluster.url(database)],
        "\\timing on\n" + script,
        PG_ABS_SRCDIR=str(folder),
        PG_ABS_BUILDDIR=str(cluster.folder),
    )
    return [Part(text, _essence(text)) for text in re.split(r"(?m)^Time: .* ms.*\n", printed)]


def _isolation(cluster, database, name):
    makefile = Path(run(Installation.find().pg_config, "--pgxs").strip())
    printed = _output(
        [makefile.parents[1] / "test/isolation/isolationtester", cluster.url(database)],
        (sources() / f"isolation/specs/{name}.spec").read_text(),
        PG_TEST_TIMEOUT_DEFAULT="10",
    )
    return [
        Part(text, [_essence(step) for step in re.split(r"(?m)^step \w+: ", text)])
        for text in re.split(r"(?m)^(?=starting permutation)", printed)
    ]


def parts(cluster, database, name):
    return (_regression if is_regression_test(name) else _isolation)(cluster, database, name)

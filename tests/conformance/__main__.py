import argparse
import sys
from collections import Counter
from difflib import unified_diff
from itertools import zip_longest
from pathlib import Path
from subprocess import TimeoutExpired

from support.cluster import running_cluster
from support.peers.minio import use_only_test_credentials

from conformance import known, suites

REPORTS = Path(".build/conformance")
IN_THE_LAKE = "default_table_access_method = iceberg"
#: Each is a database, with its settings.
SIDES = {
    "heap": [],
    "iceberg": [IN_THE_LAKE],
    "buffered": [IN_THE_LAKE, "pglake.default_flush_interval = '1s'"],
}
NOTHING = suites.Part("", None)


def create_database(cluster, side):
    cluster.execute(f"CREATE DATABASE {side} TEMPLATE template0")
    cluster.execute("CREATE EXTENSION pglake CASCADE", database=side)
    for setting in SIDES[side]:
        cluster.execute(f"ALTER DATABASE {side} SET {setting}")


def compare(name, side, expected, actual, counts):
    differences = []
    for heaps, ours in zip_longest(expected, actual, fillvalue=NOTHING):
        if heaps.essence == ours.essence:
            counts["same as on heap"] += 1
        elif reason := known.reason(heaps.text, ours.text):
            counts[f"differ, since {reason}"] += 1
        else:
            lines = (part.text.splitlines(keepends=True) for part in (heaps, ours))
            differences.append("".join(unified_diff(*lines, "heap", side, n=30)))
    report = REPORTS / f"{name}.{side}.diff"
    report.unlink(missing_ok=True)
    if differences:
        counts["differ"] += len(differences)
        report.write_text("\n".join(differences))
        print(f"{name}, {side}: {len(differences)} of {len(expected)} differ: {report}", flush=True)


def main():
    parser = argparse.ArgumentParser(prog="make conformance")
    parser.add_argument("patterns", nargs="*", help="any of the tests, such as fk-*")
    parser.add_argument("--only", choices=[*SIDES][1:], help="one kind of Iceberg table")
    options = parser.parse_args()
    sides = [options.only] if options.only else [*SIDES][1:]
    names = suites.names(options.patterns)
    if not names:
        parser.error("no test has such a name")
    if any(map(suites.is_regression_test, names)):
        names.insert(0, suites.SETUP)
    use_only_test_credentials()
    REPORTS.mkdir(parents=True, exist_ok=True)
    counts = Counter()
    with running_cluster({"fsync": "off"}, base={}) as cluster:
        for side in ("heap", *sides):
            create_database(cluster, side)
        for name in names:
            expected = suites.parts(cluster, "heap", name)
            for side in sides:
                try:
                    actual = suites.parts(cluster, side, name)
                except TimeoutExpired:
                    actual = [suites.Part("It did not end.\n", None)]
                compare(name, side, expected, actual, counts)
        (REPORTS / "server.log").write_text(cluster.log())
    print(f"{len(names)} tests, with {counts.total()} statements and permutations:")
    print(*(f"{count:8} {outcome}" for outcome, count in counts.most_common()), sep="\n")
    sys.exit(bool(counts["differ"]))


main()

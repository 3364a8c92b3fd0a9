"""Pipelines and rollups that run only when a test says so."""

from support.twins import outcome


def paused_pipeline(db, source, *commands, name="p", **options):
    named = "".join(f", {option} => %s" for option in options)
    with db.transaction():
        sql = f"SELECT lake.create_pipeline(%s, %s, %s::text[]{named})"
        db.execute(sql, [name, source, list(commands), *options.values()])
        db.execute("SELECT lake.pause_pipeline(%s)", [name])


def paused_rollup(db, name, query, method="heap"):
    with db.transaction():
        db.execute("SELECT lake.create_rollup(%s, %s, access_method => %s)", [name, query, method])
        db.execute("SELECT lake.pause_pipeline(%s)", [f"public.{name}"])


def assert_rollup_equals(db, name, query):
    kept, plain = outcome(db, f"TABLE {name}"), outcome(db, query)
    assert (kept.sqlstate, kept.columns, kept.rows) == (None, plain.columns, plain.rows)

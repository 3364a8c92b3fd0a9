"""The manual: its SQL runs, its links resolve, and it names every setting and table option."""

import re
from pathlib import Path

import psycopg
import pytest

ROOT = Path(__file__).parent.parent
README = ROOT / "README.md"
PAGES = [README, *sorted((ROOT / "docs").glob("*.md"))]
CODE_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def needs_outside_service(page, example):
    return "://" in example or page.name == "other-catalogs.md"


def examples(page):
    return [
        code
        for language, code in CODE_BLOCK.findall(page.read_text())
        if language == "sql" and not needs_outside_service(page, code)
    ]


def prose(page):
    return CODE_BLOCK.sub("", page.read_text())


def links(page):
    """The file and the anchor of each link within the project."""
    targets = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page))
    return [((page.parent / (file or page.name)).resolve(), anchor) for file, anchor in targets]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.fixture
def undo_cluster_changes(cluster):
    """What the examples change outside their database."""
    yield
    cluster.execute("ALTER SYSTEM RESET pg_lake_engine.max_cache_size")
    cluster.execute("SELECT pg_reload_conf()")
    cluster.execute("DROP ROLE IF EXISTS dashboard")


@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: page.name)
def test_examples_run(cluster, undo_cluster_changes, db, page):
    assert cluster.psql(db, script="".join(examples(page)))


def test_links_resolve():
    broken = [
        f"{page.name}: {file.name}#{anchor}"
        for page in PAGES
        for file, anchor in links(page)
        if not file.exists() or (anchor and anchor not in anchors(file))
    ]
    assert broken == []


def test_readme_links_to_every_page():
    assert {page.resolve() for page in PAGES[1:]} <= {file for file, _ in links(README)}


def test_every_setting_is_documented(db):
    settings = db.execute("SELECT name FROM pg_settings WHERE name ~ '^(pglake|pg_lake_)'")
    names = {name for (name,) in settings}
    manual = "".join(page.read_text() for page in PAGES)
    assert names
    assert names - set(re.findall(r"\w+\.\w+", manual)) == set()


def test_every_table_option_is_documented(db):
    with pytest.raises(psycopg.Error) as refusal:
        db.execute("CREATE TABLE t (id int) USING iceberg WITH (no_such_option = 1)")
    valid = set(re.findall(r"\w+", refusal.value.diag.message_hint.partition(":")[2]))
    assert "partition_by" in valid
    assert valid - set(re.findall(r"`(\w+)`", prose(ROOT / "docs/tables.md"))) == set()

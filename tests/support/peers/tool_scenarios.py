"""Everyday uses of database tools, with no option for pglake.

Runs in the tools' environment and in an empty folder: SCRIPT URL SCENARIO. Each scenario imports
its own tool, since they are slow to load.
"""

import contextlib
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit

URL = sys.argv[1]
ENGINE_URL = URL.replace("postgresql://", "postgresql+psycopg://")
PARTS = urlsplit(URL)


def write(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)


def command(program, *arguments):
    subprocess.run([Path(sys.executable).with_name(program), *arguments], check=True)


def query(statement):
    import psycopg

    with psycopg.connect(URL) as connection:
        cursor = connection.execute(statement)
        return cursor.fetchall() if cursor.description else None


@contextlib.contextmanager
def raises(error):
    try:
        yield
    except error:
        return
    raise AssertionError(f"no {error.__name__}")


def pandas():
    import pandas as pd

    frame = pd.DataFrame(
        {
            "name": ["é", None, "c"],
            "score": [1.5, float("nan"), 3],
            "at": pd.to_datetime(["2024-02-29", None, "1969-12-31"]),
        }
    )
    frame.to_sql("scores", ENGINE_URL)
    frame.to_sql("scores", ENGINE_URL, if_exists="replace")
    pd.testing.assert_frame_equal(
        pd.read_sql("scores", ENGINE_URL, index_col="index").sort_index(), frame, check_names=False
    )
    frame.to_sql("scores", ENGINE_URL, if_exists="append")
    assert query("SELECT name FROM scores WHERE index = 2") == [("c",), ("c",)]


MODELS = """
import sqlalchemy as sa
from sqlalchemy import orm

class Base(orm.DeclarativeBase):
    pass

class Author(Base):
    __tablename__ = "author"
    id: orm.Mapped[int] = orm.mapped_column(primary_key=True)
    name: orm.Mapped[str] = orm.mapped_column(unique=True)
    books: orm.Mapped[list["Book"]] = orm.relationship(cascade="all, delete-orphan")

class Book(Base):
    __tablename__ = "book"
    id: orm.Mapped[int] = orm.mapped_column(primary_key=True)
    title: orm.Mapped[str] = orm.mapped_column(index=True)
    author_id: orm.Mapped[int] = orm.mapped_column(sa.ForeignKey("author.id"))
"""


def sqlalchemy():
    import sqlalchemy as sa
    from sqlalchemy.dialects.postgresql import insert
    from sqlalchemy.orm import Session

    write("models.py", MODELS)
    sys.path.append(".")
    from models import Author, Base, Book

    engine = sa.create_engine(ENGINE_URL)
    Base.metadata.create_all(engine)
    with Session(engine) as session:
        session.add_all(
            Author(name=name, books=[Book(title=f"{name} {n}") for n in range(3)]) for name in "ab"
        )
        session.commit()
        author = session.get(Author, 1, with_for_update=True)
        author.books.pop()
        session.delete(session.get(Author, 2))
        for broken in (Author(name="a"), Book(title="x", author_id=2)):
            with raises(sa.exc.IntegrityError), session.begin_nested():
                session.add(broken)
        upsert = insert(Author).values([{"name": "a"}, {"name": "c"}])
        session.execute(upsert.on_conflict_do_update(index_elements=["name"], set_={"name": "A"}))
        session.commit()
    counts = """SELECT name, count(title) FROM author LEFT JOIN book ON author_id = author.id
                GROUP BY author.id, name ORDER BY author.id"""
    assert query(counts) == [("A", 2), ("c", 0)]
    assert sa.inspect(engine).get_pk_constraint("book")["constrained_columns"] == ["id"]


def alembic():
    command("alembic", "init", "migrations")
    environment = Path("migrations/env.py")
    ours = f"""from models import Base
target_metadata = Base.metadata
config.set_main_option("sqlalchemy.url", {ENGINE_URL!r})"""
    environment.write_text(environment.read_text().replace("target_metadata = None", ours))

    def migrate(models):
        write("models.py", models)
        command("alembic", "revision", "--autogenerate")
        command("alembic", "upgrade", "head")

    migrate(MODELS)
    query("INSERT INTO author VALUES (1, 'a'); INSERT INTO book VALUES (1, 't', 1)")
    added = '    isbn: orm.Mapped[str] = orm.mapped_column(unique=True, server_default="?")\n'
    wider = "mapped_column(sa.BigInteger, primary_key=True)"
    migrate(MODELS.replace("mapped_column(primary_key=True)", wider) + added)
    command("alembic", "check")
    assert query("SELECT id FROM book WHERE isbn = '?'") == [(1,)]
    query("INSERT INTO book VALUES (2, 'u', 1, '!')")


DJANGO_TESTS = """
from django.contrib.auth.models import Group, Permission, User
from django.db import IntegrityError, transaction
from django.test import Client

admin = User.objects.create_superuser("admin", password="dummy")
browser = Client(SERVER_NAME="localhost")
assert browser.login(username="admin", password="dummy")
permissions = list(Permission.objects.values_list("pk", flat=True)[:3])
reply = browser.post("/admin/auth/group/add/", {"name": "staff", "permissions": permissions})
assert reply.status_code == 302 and b"staff" in browser.get("/admin/auth/group/").content

with transaction.atomic():
    group = Group.objects.select_for_update().get(name="staff")
    group.user_set.add(admin)
users = [User(username=name, email="new") for name in ("admin", "guest")]
User.objects.bulk_create(
    users, update_conflicts=True, unique_fields=["username"], update_fields=["email"])
assert [user.email for user in User.objects.iterator()] == ["new", "new"]
try:
    with transaction.atomic():
        User.groups.through.objects.create(user_id=999, group=group)
    raise AssertionError("a deferred foreign key was not checked")
except IntegrityError:
    admin.delete()
assert group.user_set.count() == 0 and group.permissions.count() == 3
"""


def django():
    command("django-admin", "startproject", "site_", ".")
    database = {
        "ENGINE": "django.db.backends.postgresql",
        "NAME": PARTS.path[1:],
        "USER": PARTS.username,
        "PASSWORD": PARTS.password,
        "HOST": PARTS.hostname,
        "PORT": PARTS.port,
    }
    with open("site_/settings.py", "a") as settings:
        settings.write(f"DATABASES = {{'default': {database}}}\n")
    command("python", "manage.py", "migrate")
    command("python", "manage.py", "shell", "--command", DJANGO_TESTS)
    command("python", "manage.py", "migrate", "sessions", "zero")


def sqlmesh():
    """Its example project, whose state is in the same database."""
    command("sqlmesh", "init", "postgres")
    write(
        "config.yaml",
        f"""
gateways:
  postgres:
    connection: {{type: postgres, host: {PARTS.hostname}, port: {PARTS.port},
                 user: {PARTS.username}, password: "{PARTS.password}", database: {PARTS.path[1:]}}}
model_defaults: {{dialect: postgres, start: 2020-01-01}}""",
    )
    plan = ["plan", "--no-prompts", "--auto-apply"]
    command("sqlmesh", *plan)
    for name, kind in (("latest", "INCREMENTAL_BY_UNIQUE_KEY"), ("past", "SCD_TYPE_2_BY_COLUMN")):
        columns = ", columns [item_id]" * (name == "past")
        write(
            f"models/{name}.sql",
            f"""MODEL (name sqlmesh_example.{name}, kind {kind} (unique_key id{columns}));
                SELECT id, item_id FROM sqlmesh_example.seed_model""",
        )
    command("sqlmesh", *plan, "dev")
    command("sqlmesh", *plan)
    command("sqlmesh", *plan, "--restate-model", "sqlmesh_example.incremental_model")
    command("sqlmesh", "run")
    command("sqlmesh", "janitor")
    (seeds,) = query("SELECT count(*) FROM sqlmesh_example.seed_model")
    assert query("SELECT sum(num_orders) FROM sqlmesh_example.full_model") == [seeds] != [(0,)]
    for name in ("latest", "past"):
        assert query(f"SELECT count(*) FROM sqlmesh_example.{name}") == [seeds]


if __name__ == "__main__":
    globals()[sys.argv[2]]()

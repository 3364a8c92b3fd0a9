import pytest


@pytest.fixture
def lake(twins):
    twins.lake.execute("CREATE EXTENSION amcheck SCHEMA public")
    return twins.lake


@pytest.fixture(params=["0", "1h"], ids=["unbuffered", "buffered"])
def either_buffering(lake, request):
    lake.execute(f"SET pglake.default_flush_interval = '{request.param}'")

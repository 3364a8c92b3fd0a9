# Shared by all checkouts, and reachable by the server. The same as state_folder() in pglake/cli.
ifeq ($(shell id -u),0)
export STATE := /var/lib/pglake
else
export STATE := $(or $(XDG_STATE_HOME),$(HOME)/.local/state)/pglake
endif

BIN := .venv/bin
TYPED := .build/typed
# The tests start the same Python programs again and again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install dev demo lint interop torture soak fuzz conformance bench reference other-programs
.PHONY: test test-default test-newest test-install test-sanitized test-programs

install: .venv/installed
	scripts/provide postgres

dev: install .venv/installed-dev

demo: install
	$(BIN)/pglake demo

# Side by side, since tests spend much of their time waiting. Each part reports when it ends.
test:
	$(MAKE) --jobs 3 --output-sync=target --no-print-directory \
	    lint test-default test-newest test-install

SUITE := EXTRA_CFLAGS=-Werror $(BIN)/pytest --dist loadfile --durations 10
# What depends on the version of Postgres, or on small tables reaching DuckDB.
NEWEST_TESTS := tests/queries tests/tables tests/transactions tests/security \
    tests/backups/test_restore.py tests/files/test_copy_files.py tests/files/test_foreign_tables.py \
    tests/install/test_other_extensions.py tests/install/test_released_version.py \
    tests/pipelines/test_rollups.py tests/sidecar/test_limits.py

test-default: test-programs
	USERS_DEFAULTS=1 $(SUITE) --numprocesses 3

test-newest: test-programs
	PG_CONFIG=$(STATE)/postgres-18/bin/pg_config $(SUITE) --numprocesses 2 $(NEWEST_TESTS)

test-install: test-programs
	$(BIN)/pytest -m installation

# The empty library starts the sanitizer early: started inside newlocale(), it leaves a lock broken.
test-sanitized: export SANITIZER = $(shell gcc -print-file-name=libasan.so) $(STATE)/sanitizer-first.so
test-sanitized: export EXTRA_CFLAGS = -fsanitize=address -g -include $(CURDIR)/tests/support/sanitized.h
test-sanitized: test-programs
	gcc -shared -fsanitize=address -Wl,-z,initfirst -x c /dev/null -o $(STATE)/sanitizer-first.so
	$(BIN)/pytest $(ARGS)

# Engines that are too large, or too slow to start, for every run.
interop: dev $(addprefix environment-,peers dbt tools)
	scripts/provide minio
	scripts/provide pgbouncer
	scripts/provide trino
	$(BIN)/pytest tests/catalogs/interop.py tests/pipelines/interop.py

torture: dev
	scripts/provide minio
	PYTHONPATH=tests $(BIN)/python -m torture $(ARGS)

# Postgres's own tests of keys, indexes, row locks and cursors, on Iceberg tables and on heap.
conformance: dev
	scripts/provide postgres-tests
	PYTHONPATH=tests $(BIN)/python -m conformance $(ARGS)

soak: dev
	PYTHONPATH=tests $(BIN)/python -m soak $(ARGS)

# Writes what SQL needs of the table of types, and docs/reference.md from the comments and settings.
reference: dev
	$(BIN)/python scripts/type_sql.py > sql/objects/59_ducklake_types.sql
	PYTHONPATH=tests $(BIN)/python -m support.reference

# These checkers find a package by its folder's name, which for the sidecar is another one.
lint: .venv/installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	mkdir -p $(TYPED) && ln -sfn ../../sidecar $(TYPED)/pglake_sidecar
	MYPYPATH=$(TYPED) $(BIN)/mypy -p pglake -p pglake_sidecar
	PYTHONPATH=$(TYPED):scripts $(BIN)/lint-imports --no-logo
	$(BIN)/python scripts/check_c_layers.py sql/hooks

# COUNT random statements against heap, in rounds with the seeds from SEED on.
fuzz: dev
	PYTHONPATH=tests $(BIN)/python -m fuzz --count $(or $(COUNT),10000) --seed $(or $(SEED),1)

bench: dev environment-peers
	scripts/provide minio
	scripts/provide seaweedfs
	scripts/provide english
	scripts/provide postgis
	scripts/provide pgvector
	$(BIN)/python -m bench $(ARGS)

test-programs: dev other-programs $(addprefix environment-,spark peers dbt dlt gcs)

# One after the other, since the package managers take locks.
other-programs: install
	for part in english git java jdbc pgaudit postgis partman azurite minio seaweedfs postgres-15 pgvector; do \
	    scripts/provide $$part || exit; \
	done

.venv/installed: pyproject.toml
	scripts/provide venv .venv
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/installed-dev: .venv/installed
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

# Programs whose dependencies clash with ours each get their own environment.
environment-%: .venv/installed
	scripts/provide venv $(STATE)/$*
	$(STATE)/$*/bin/pip install --quiet --no-compile --requirement tests/requirements/$*.txt

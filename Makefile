# Shared by all checkouts, and reachable by the server. The same as state_folder() in pglake/cli.
ifeq ($(shell id -u),0)
export STATE := /var/lib/pglake
else
export STATE := $(or $(XDG_STATE_HOME),$(HOME)/.local/state)/pglake
endif

# The system's Python where it will do: the server's account can run it without a copy.
is_usable = $(shell $(1) -c 'import ensurepip, tomllib; print("$(1)")' 2>/dev/null)
PYTHON ?= $(or $(call is_usable,/usr/bin/python3),python3)
BIN := .venv/bin
TYPED := .build/typed

.PHONY: install demo test test-install test-sanitized interop torture lint fuzz bench test-programs

install: .venv/installed
	scripts/provide postgres

demo: install
	$(BIN)/pglake demo

test: export EXTRA_CFLAGS = -Werror
test: install lint test-programs
	$(BIN)/pytest --numprocesses 2 --dist loadfile --durations 10
	PG_CONFIG=$(STATE)/postgres-18/bin/pg_config $(BIN)/pytest -m core

# The empty library starts the sanitizer early: started inside newlocale(), it leaves a lock broken.
test-sanitized: export SANITIZER = $(shell gcc -print-file-name=libasan.so) $(STATE)/sanitizer-first.so
test-sanitized: export EXTRA_CFLAGS = -fsanitize=address -g -include $(CURDIR)/tests/support/sanitized.h
test-sanitized: install test-programs
	gcc -shared -fsanitize=address -Wl,-z,initfirst -x c /dev/null -o $(STATE)/sanitizer-first.so
	$(BIN)/pytest --ignore tests/test_cli.py $(ARGS)

# Engines that are too large, or too slow to start, for every run.
interop: install environment-peers
	scripts/provide minio
	scripts/provide trino
	$(BIN)/pytest tests/interop.py

torture: install
	scripts/provide minio
	PYTHONPATH=tests $(BIN)/python -m torture $(ARGS)

test-install: install
	scripts/provide minio
	scripts/provide postgres-15
	scripts/provide postgres-18
	$(BIN)/pytest -m installation

# These checkers find a package by its folder's name, which for the sidecar is another one.
lint: .venv/installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	mkdir -p $(TYPED) && ln -sfn ../../sidecar $(TYPED)/pglake_sidecar
	MYPYPATH=$(TYPED) $(BIN)/mypy -p pglake -p pglake_sidecar
	PYTHONPATH=$(TYPED):scripts $(BIN)/lint-imports --no-logo

# COUNT random statements against heap, in rounds with the seeds from SEED on.
fuzz: install
	FUZZ_COUNT=$(or $(COUNT),10000) FUZZ_SEED=$(or $(SEED),1) $(BIN)/pytest tests/test_fuzz.py

bench: install environment-peers
	scripts/provide minio
	scripts/provide seaweedfs
	$(BIN)/python -m bench $(ARGS)

test-programs: environment-spark environment-dbt environment-dlt environment-peers environment-gcs
	scripts/provide azurite
	scripts/provide java
	scripts/provide jdbc
	scripts/provide minio
	scripts/provide postgres-18
	scripts/provide seaweedfs

.venv/installed: pyproject.toml
	scripts/provide python
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

# Programs whose dependencies clash with ours each get their own environment.
environment-%: .venv/installed
	test -x $(STATE)/$*/bin/pip || (umask 022 && $(BIN)/python -m venv $(STATE)/$*)
	$(STATE)/$*/bin/pip install --quiet --requirement tests/requirements/$*.txt

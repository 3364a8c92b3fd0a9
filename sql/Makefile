# Built through PGXS, in or out of this folder: make -f sql/Makefile PYTHON_PATH=... PACKAGE_PATH=...
# The two paths are the defaults of the settings pglake.python and pglake.package.
here := $(dir $(firstword $(MAKEFILE_LIST)))

VPATH = $(here)
MODULE_big = pglake
OBJS = $(patsubst $(here)%.c,%.o,$(wildcard $(here)hooks/*.c))
EXTENSION = pglake
DATA_built = pglake--0.1.sql
PG_CPPFLAGS = -DPYTHON_PATH='"$(PYTHON_PATH)"' -DPACKAGE_PATH='"$(PACKAGE_PATH)"'
PG_CFLAGS = -Wno-declaration-after-statement $(EXTRA_CFLAGS)
override with_llvm = no

PG_CONFIG ?= pg_config
PGXS := $(shell $(PG_CONFIG) --pgxs)
include $(PGXS)

$(OBJS): $(wildcard $(here)hooks/*.h) | hooks/.made
hooks/.made:
	mkdir -p hooks && touch $@

pglake--0.1.sql: $(sort $(wildcard $(here)objects/*.sql))
	cat $^ > $@

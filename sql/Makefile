# Built through PGXS, in or out of this folder: make -f sql/Makefile PYTHON_PATH=... PACKAGE_PATH=...
# The two paths are the defaults of the settings pglake.python and pglake.package.
here := $(dir $(firstword $(MAKEFILE_LIST)))
version := $(shell sed -n "s/^default_version = '\(.*\)'/\1/p" $(here)pglake.control)

VPATH = $(here)
MODULE_big = pglake
OBJS = $(patsubst $(here)%.c,%.o,$(wildcard $(here)hooks/*.c $(here)hooks/*/*.c))
EXTENSION = pglake
DATA_built = pglake--$(version).sql $(patsubst $(here)updates/%,pglake--%.sql,$(wildcard $(here)updates/*--*))
PG_CPPFLAGS = -DPYTHON_PATH='"$(PYTHON_PATH)"' -DPACKAGE_PATH='"$(PACKAGE_PATH)"' -idirafter hooks
PG_CPPFLAGS += -DPGLAKE_VERSION='"$(version)"' -iquote $(here)hooks
PG_CFLAGS = -MMD -MP -Wno-declaration-after-statement $(EXTRA_CFLAGS)
SHLIB_LINK = -Wl,--version-script=exported.map
override with_llvm = no
override autodepend = no
EXTRA_CLEAN = $(OBJS:.o=.d) hooks/xlocale.h exported.map

PG_CONFIG ?= pg_config
PGXS := $(shell $(PG_CONFIG) --pgxs)
include $(PGXS)

# Postgres may have been built by a newer compiler than ours, and this warning needs GCC 14.
override CFLAGS := $(filter-out -Wmissing-variable-declarations,$(CFLAGS))

# The compiler lists each object's headers beside it.
$(shell mkdir -p $(sort $(dir $(OBJS))))
-include $(OBJS:.o=.d)
$(OBJS): $(here)pglake.control | hooks/xlocale.h

# A Postgres built on an older C library asks for this header, since merged into locale.h.
hooks/xlocale.h:
	touch $@

# Postgres 15 would export every function, and two libraries that use one name would get the same one.
$(shlib): exported.map
exported.map: $(OBJS:.o=.c)
	{ echo '{ global: Pg_magic_func; pg_finfo_*;'; \
	  sed -nE 's/^PG_FUNCTION_INFO_V1\((\w+)\).*/\1;/p; s/^PGDLLEXPORT .*[ *](\w+)\(.*/\1;/p' $^; \
	  echo 'local: *; };'; } > $@

# Depending on the folders too notices a file that was removed.
$(shlib): $(sort $(dir $(addprefix $(here),$(OBJS))))
pglake--$(version).sql: $(sort $(wildcard $(here)objects/*.sql)) $(here)objects
	cat $(filter %.sql,$^) > $@

# The newest update script ends with the comments.
$(filter-out pglake--$(version).sql,$(filter %--$(version).sql,$(DATA_built))): $(here)objects/98_comments.sql

.SECONDEXPANSION:
pglake--%.sql: $$(sort $$(wildcard $(here)updates/$$*/*.sql)) $(here)updates/%
	cat $(filter %.sql,$^) > $@

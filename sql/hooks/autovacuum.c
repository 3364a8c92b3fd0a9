/* The workers of a round of autovacuum. */
#include "scheduler.h"

#include "utils/guc.h"

PGDLLEXPORT void autovacuum_database(Datum database);
PGDLLEXPORT void hold_copied_files(Datum database);

static List *tables;

bool
is_autovacuum_on(void)
{
	return strcmp(GetConfigOption("pg_lake_iceberg.autovacuum", false, false), "on") == 0;
}

static void
review(const char *purge)
{
	review_databases(purge != NULL);
}

static void
find_tables(const char *unused)
{
	if (extension_is_ready())
		tables = lappend(python_read("tables_to_vacuum", NIL, NULL), oid_text(InvalidOid));
	else
		purge_whole_database();
}

static void
maintain(const char *relid)
{
	vacuum_table(relid, list_make2("automatic", "skip_locked"));
}

static void
hold(const char *unused)
{
	if (extension_is_ready())
		python_write("hold_files", NIL);
}

/* Without a database, those that the ledger knows of, in templates too. */
void
hold_copied_files(Datum database)
{
	connect_worker(DatumGetObjectId(database));
	try_work(OidIsValid(DatumGetObjectId(database)) ? hold : review, NULL);
}

/* Without a database, it looks after those that were dropped. */
void
autovacuum_database(Datum database)
{
	ListCell   *cell;

	connect_worker(DatumGetObjectId(database));
	try_work(OidIsValid(DatumGetObjectId(database)) ? find_tables : review, "purge");
	foreach(cell, tables)
	{
		reload_if_asked();
		if (is_autovacuum_on())
			try_work(maintain, lfirst(cell));
	}
}

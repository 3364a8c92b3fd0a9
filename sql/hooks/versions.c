/* The library, the Python package and a database's extension must be of one version. */
#include "pglake.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/table.h"
#include "catalog/pg_extension.h"
#include "commands/extension.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"

static char *
installed_version(void)
{
	Relation	catalog = table_open(ExtensionRelationId, AccessShareLock);
	ScanKeyData key;
	bool		isnull;

	ScanKeyInit(&key, Anum_pg_extension_extname, BTEqualStrategyNumber, F_NAMEEQ, CStringGetDatum("pglake"));

	SysScanDesc scan = systable_beginscan(catalog, ExtensionNameIndexId, true, NULL, 1, &key);
	HeapTuple	tuple = systable_getnext(scan);
	char	   *version = tuple ?
		TextDatumGetCString(heap_getattr(tuple, Anum_pg_extension_extversion, RelationGetDescr(catalog), &isnull)) :
		PGLAKE_VERSION;

	systable_endscan(scan);
	table_close(catalog, AccessShareLock);
	return version;
}

/* An update script runs while the extension is between versions. */
void
check_extension_version(void)
{
	static bool agrees = false;

	if (agrees || creating_extension)
		return;

	char	   *installed = installed_version();

	if (strcmp(installed, PGLAKE_VERSION) != 0)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("extension \"pglake\" has version %s in this database, but the server runs version %s",
					   installed, PGLAKE_VERSION),
				errhint("If the server's is the older one, restart it. Otherwise run ALTER EXTENSION pglake UPDATE."));
	agrees = true;
}

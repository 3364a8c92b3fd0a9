/*
 * Dropping an Iceberg table needs the extension's catalog. Postgres drops an extension's objects from the
 * highest OID down, and after an update or pg_upgrade some are above the access methods. So the handler is
 * made to depend on them all. Those dependencies go with the extension, or with the failed statement.
 */
#include "ddl/ddl.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/table.h"
#include "access/xact.h"
#include "catalog/dependency.h"
#include "catalog/pg_am.h"
#include "catalog/pg_depend.h"
#include "catalog/pg_extension.h"
#include "catalog/pg_proc.h"
#include "commands/extension.h"
#include "utils/fmgroids.h"
#include "utils/syscache.h"

void
drop_tables_before_catalog(DropStmt *statement)
{
	if (statement->removeType != OBJECT_EXTENSION || statement->behavior != DROP_CASCADE || XactReadOnly ||
		!list_member(statement->objects, makeString("pglake")))
		return;

	ObjectAddress handler = {ProcedureRelationId, GetSysCacheOid1(AMNAME, Anum_pg_am_amhandler, CStringGetDatum("iceberg"))};
	Relation	catalog = table_open(DependRelationId, AccessShareLock);
	ScanKeyData keys[2];
	HeapTuple	tuple;

	ScanKeyInit(&keys[0], Anum_pg_depend_refclassid, BTEqualStrategyNumber, F_OIDEQ, ObjectIdGetDatum(ExtensionRelationId));
	ScanKeyInit(&keys[1], Anum_pg_depend_refobjid, BTEqualStrategyNumber, F_OIDEQ,
				ObjectIdGetDatum(get_extension_oid("pglake", false)));

	SysScanDesc scan = systable_beginscan(catalog, DependReferenceIndexId, true, NULL, 2, keys);

	while ((tuple = systable_getnext(scan)))
	{
		Form_pg_depend link = (Form_pg_depend) GETSTRUCT(tuple);
		ObjectAddress member = {link->classid, link->objid};
		bool		is_handler = member.classId == handler.classId && member.objectId == handler.objectId;

		if (link->deptype == DEPENDENCY_EXTENSION && member.classId != AccessMethodRelationId && !is_handler)
			recordDependencyOn(&handler, &member, DEPENDENCY_NORMAL);
	}
	systable_endscan(scan);
	table_close(catalog, AccessShareLock);
	CommandCounterIncrement();
}

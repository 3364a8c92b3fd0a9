/*
 * Keeps what it takes to restore a dropped table. Postgres drops a table's defaults, policies and
 * the like before the table, so they are described when the first of them is about to go.
 */
#include "ddl/ddl.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/table.h"
#include "access/xact.h"
#include "catalog/dependency.h"
#include "catalog/index.h"
#include "catalog/pg_depend.h"
#include "utils/fmgroids.h"
#include "utils/snapmgr.h"

typedef struct DroppedTable
{
	Oid			relid;
	char	   *dependents;
	bool		is_gone;
} DroppedTable;

/* The Iceberg table that an object is part of, if any. */
static Oid
owning_table(Oid class, Oid object)
{
	/* A key's index depends only on its constraint, and goes before it. */
	Oid			indexed = class == RelationRelationId ? IndexGetRelation(object, true) : InvalidOid;

	if (OidIsValid(indexed))
		return is_iceberg_oid(indexed) ? indexed : InvalidOid;

	Relation	catalog = table_open(DependRelationId, AccessShareLock);
	ScanKeyData keys[2];
	HeapTuple	tuple;
	Oid			relid = InvalidOid;

	ScanKeyInit(&keys[0], Anum_pg_depend_classid, BTEqualStrategyNumber, F_OIDEQ, ObjectIdGetDatum(class));
	ScanKeyInit(&keys[1], Anum_pg_depend_objid, BTEqualStrategyNumber, F_OIDEQ, ObjectIdGetDatum(object));

	SysScanDesc scan = systable_beginscan(catalog, DependDependerIndexId, true, NULL, 2, keys);

	while ((tuple = systable_getnext(scan)))
	{
		Form_pg_depend link = (Form_pg_depend) GETSTRUCT(tuple);

		if (link->refclassid == RelationRelationId && link->deptype != DEPENDENCY_NORMAL &&
			is_iceberg_oid(link->refobjid))
			relid = link->refobjid;
	}
	systable_endscan(scan);
	table_close(catalog, AccessShareLock);
	return relid;
}

static DroppedTable *
dropped_table(Oid relid)
{
	ListCell   *cell;

	foreach(cell, running_statement->dropped)
		if (((DroppedTable *) lfirst(cell))->relid == relid)
			return lfirst(cell);

	/* The latest snapshot has what was added while the statement waited for its lock. */
	List	   *reply = python_read("dependent_objects", list_make1(oid_text(relid)), GetLatestSnapshot());
	MemoryContext outer = MemoryContextSwitchTo(running_statement->memory);
	DroppedTable *table = palloc(sizeof(DroppedTable));

	*table = (DroppedTable) {relid, pstrdup(linitial(reply))};
	running_statement->dropped = lappend(running_statement->dropped, table);
	MemoryContextSwitchTo(outer);
	return table;
}

void
note_drop(Oid class, Oid object)
{
	bool		is_wanted = running_statement && running_statement->drops;
	bool		is_table = class == RelationRelationId && is_iceberg_oid(object);
	Oid			relid = is_table ? object : is_wanted ? owning_table(class, object) : InvalidOid;
	DroppedTable *table = is_wanted && OidIsValid(relid) ? dropped_table(relid) : NULL;

	if (!is_table)
		return;
	/* A restore must find the buffered changes. A table that has lost a column to CASCADE cannot be restored. */
	if (table && !table_is_changing(relid))
		publish_early(relid);
	forget_rows(relid);
	python_write("drop", list_make2(oid_text(relid), table ? table->dependents : ""));
	if (table)
		table->is_gone = true;
}

void
settle_drops(void)
{
	ListCell   *cell;

	foreach(cell, running_statement->dropped)
	{
		DroppedTable *table = lfirst(cell);

		CommandCounterIncrement();
		if (table->is_gone && extension_is_ready())
			python_write("drop_generated_types", list_make1(table->dependents));
	}
}

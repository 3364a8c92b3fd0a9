/*
 * Keeps what it takes to restore a dropped table. Postgres drops a table's defaults, policies and
 * the like before the table, so they are described when the first of them is about to go.
 */
#include "table.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/table.h"
#include "access/xact.h"
#include "catalog/dependency.h"
#include "catalog/pg_depend.h"
#include "utils/fmgroids.h"
#include "utils/snapmgr.h"

typedef struct Loss
{
	Oid			relid;
	char	   *belongings;
	bool		is_dropped;
} Loss;

/* The Iceberg table that an object is part of, if any. */
static Oid
owning_table(Oid class, Oid object)
{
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

static Loss *
loss_of(Oid relid)
{
	ListCell   *cell;

	foreach(cell, running_statement->losses)
		if (((Loss *) lfirst(cell))->relid == relid)
			return lfirst(cell);

	/* The latest snapshot has what was added while the statement waited for its lock. */
	List	   *reply = python_read("describe_belongings", list_make1(oid_text(relid)), GetLatestSnapshot());
	MemoryContext outer = MemoryContextSwitchTo(running_statement->memory);
	Loss	   *loss = palloc(sizeof(Loss));

	*loss = (Loss) {relid, pstrdup(linitial(reply))};
	running_statement->losses = lappend(running_statement->losses, loss);
	MemoryContextSwitchTo(outer);
	return loss;
}

/* Buffered rows have been acknowledged, so a restore must find them in the table's files. */
static void
publish_buffer(Oid relid)
{
	take_buffer(relid, GetLatestSnapshot());

	Pending    *pending = current_pending(relid);

	if (pending && pending->is_buffered && pending->rows.run_count && !pending->replaced)
		publish_early(relid);
}

void
note_drop(Oid class, Oid object)
{
	bool		is_wanted = running_statement && running_statement->drops;
	bool		is_table = class == RelationRelationId && is_iceberg_oid(object);
	Oid			relid = is_table ? object : is_wanted ? owning_table(class, object) : InvalidOid;
	Loss	   *loss = is_wanted && OidIsValid(relid) ? loss_of(relid) : NULL;

	if (!is_table)
		return;
	/* One that has lost a column to CASCADE no longer fits its buffer, and cannot be restored. */
	if (loss && !table_is_changing(relid))
		publish_buffer(relid);
	discard_buffer(relid);
	python_write("drop", list_make2(oid_text(relid), loss ? loss->belongings : ""));
	if (loss)
		loss->is_dropped = true;
}

void
settle_drops(void)
{
	ListCell   *cell;

	foreach(cell, running_statement->losses)
	{
		Loss	   *loss = lfirst(cell);

		CommandCounterIncrement();
		if (loss->is_dropped && extension_is_ready())
			python_write("drop_generated_types", list_make1(loss->belongings));
	}
}

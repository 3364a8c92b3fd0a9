/* Checks of a whole foreign key with Postgres's own code, for rows that come or go without its triggers. */
#include "ddl/ddl.h"

#include "access/table.h"
#include "access/tableam.h"
#include "catalog/pg_constraint.h"
#include "catalog/pg_inherits.h"
#include "commands/trigger.h"
#include "miscadmin.h"
#include "utils/fmgrprotos.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/partcache.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"

/*
 * DETACH PARTITION unlinks the partition, and then checks foreign keys by its constraint. That works
 * only until the next command starts, as one does in each call of Python. So this starts it, and
 * leaves the constraint in the partition's cache entry.
 */
void
note_parent_access(ObjectAccessType access, Oid class, Oid object)
{
	/* A link that is made or removed does not show yet. */
	if (access != OAT_POST_ALTER || class != InheritsRelationId || !running_statement ||
		!get_rel_relispartition(object) || !has_superclass(object))
		return;

	Relation	partition = table_open(object, NoLock);
	List	   *constraint = RelationGetPartitionQual(partition);

	CommandCounterIncrement();
	if (!partition->rd_partcheckvalid)
	{
		partition->rd_partcheckcxt = AllocSetContextCreate(CacheMemoryContext, "partition constraint", ALLOCSET_SMALL_SIZES);

		MemoryContext outer = MemoryContextSwitchTo(partition->rd_partcheckcxt);

		partition->rd_partcheck = copyObject(constraint);
		partition->rd_partcheckvalid = true;
		MemoryContextSwitchTo(outer);
	}
	table_close(partition, NoLock);
}

/* The trigger reads the other table as that table's owner. */
static void
fire_for_each_row(Trigger *trigger, Relation table)
{
	Snapshot	snapshot = RegisterSnapshot(GetLatestSnapshot());
	TableScanDesc scan = table_beginscan(table, snapshot, 0, NULL);
	TriggerData event = {
		.type = T_TriggerData, .tg_event = TRIGGER_EVENT_INSERT | TRIGGER_EVENT_ROW,
		.tg_relation = table, .tg_trigger = trigger, .tg_trigslot = table_slot_create(table, NULL)
	};
	MemoryContext for_row = AllocSetContextCreate(CurrentMemoryContext, "pglake foreign key", ALLOCSET_SMALL_SIZES);

	LOCAL_FCINFO(call, 0);
	while (table_scan_getnextslot(scan, ForwardScanDirection, event.tg_trigslot))
	{
		MemoryContext outer = MemoryContextSwitchTo(for_row);

		CHECK_FOR_INTERRUPTS();
		InitFunctionCallInfoData(*call, NULL, 0, InvalidOid, (Node *) &event, NULL);
		RI_FKey_check_ins(call);
		MemoryContextSwitchTo(outer);
		MemoryContextReset(for_row);
	}
	MemoryContextDelete(for_row);
	ExecDropSingleTupleTableSlot(event.tg_trigslot);
	table_endscan(scan);
	UnregisterSnapshot(snapshot);
}

/* Runs as the referencing table's owner, in one query if that role may read all of the other table. */
PG_FUNCTION_INFO_V1(check_foreign_key);
Datum
check_foreign_key(PG_FUNCTION_ARGS)
{
	HeapTuple	tuple = SearchSysCacheCopy1(CONSTROID, PG_GETARG_DATUM(0));

	if (!tuple || ((Form_pg_constraint) GETSTRUCT(tuple))->contype != CONSTRAINT_FOREIGN)
		PG_RETURN_VOID();

	Form_pg_constraint key = (Form_pg_constraint) GETSTRUCT(tuple);
	Relation	table = table_open(key->conrelid, AccessShareLock);
	Relation	referenced = table_open(key->confrelid, AccessShareLock);
	Trigger		trigger = {
		.tgname = NameStr(key->conname), .tgenabled = TRIGGER_FIRES_ON_ORIGIN, .tgisinternal = true,
		.tgconstraint = key->oid, .tgconstrrelid = key->confrelid, .tgconstrindid = key->conindid
	};
	bool		is_temporal = false;
	int			level = NewGUCNestLevel();
	Oid			user;
	int			security;

#if PG_VERSION_NUM >= 180000
	is_temporal = key->conperiod;
#endif
	GetUserIdAndSecContext(&user, &security);
	SetUserIdAndSecContext(table->rd_rel->relowner,
						   security | SECURITY_LOCAL_USERID_CHANGE | SECURITY_RESTRICTED_OPERATION | SECURITY_NOFORCE_RLS);
	if (is_temporal || !RI_Initial_Check(&trigger, table, referenced))
		fire_for_each_row(&trigger, table);
	AtEOXact_GUC(false, level);
	SetUserIdAndSecContext(user, security);
	table_close(referenced, NoLock);
	table_close(table, NoLock);
	PG_RETURN_VOID();
}

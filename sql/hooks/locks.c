/* The locks that statements take when they start. sql/objects/07_locks.sql describes them all. */
#include "table.h"

#include "access/xact.h"
#include "catalog/pg_class.h"
#include "executor/executor.h"
#include "miscadmin.h"
#include "parser/parsetree.h"
#include "storage/lmgr.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/snapmgr.h"

#define REMOVAL_LOCK 1

static ExecutorStart_hook_type next_start;
static ExecutorFinish_hook_type next_finish;

void
lock_for_removal(Oid relid)
{
	LockDatabaseObject(RelationRelationId, relid, REMOVAL_LOCK, ExclusiveLock);
}

PG_FUNCTION_INFO_V1(take_lock);
Datum
take_lock(PG_FUNCTION_ARGS)
{
	Oid			class = PG_GETARG_OID(0);
	Oid			object = PG_GETARG_OID(1);
	int			part = PG_GETARG_INT32(2);
	bool		is_table = class == RelationRelationId && part == 0;
	char	   *name = TextDatumGetCString(PG_GETARG_DATUM(3));
	LOCKMODE	mode = AccessShareLock;

	while (mode < AccessExclusiveLock && strcmp(GetLockmodeName(DEFAULT_LOCKMETHOD, mode), name) != 0)
		mode++;
	if (!PG_GETARG_BOOL(4))
		PG_RETURN_BOOL(is_table ? ConditionalLockRelationOid(object, mode) :
					   ConditionalLockDatabaseObject(class, object, part, mode));
	if (is_table)
		LockRelationOid(object, mode);
	else
		LockDatabaseObject(class, object, part, mode);
	PG_RETURN_BOOL(true);
}

static void
replace_snapshot(QueryDesc *query, Snapshot snapshot, CommandId command)
{
	Snapshot	old = query->snapshot;
	bool		active = GetActiveSnapshot() == old;

	if (active)
		PopActiveSnapshot();
	PushCopiedSnapshot(snapshot);
	GetActiveSnapshot()->curcid = command;
	query->snapshot = RegisterSnapshot(GetActiveSnapshot());
	if (!active)
		PopActiveSnapshot();
	UnregisterSnapshot(old);
}

/* The statement goes on as if it had begun now, after the writer that it may have waited for. */
static void
renew_snapshot(QueryDesc *query)
{
	if (!IsolationUsesXactSnapshot())
		replace_snapshot(query, GetTransactionSnapshot(), query->snapshot->curcid);
}

static void
prepare_removal(QueryDesc *query, List *relids)
{
	ListCell   *cell;

	list_sort(relids, list_oid_cmp);
	foreach(cell, relids)
		lock_for_removal(lfirst_oid(cell));
	if (relids)
		renew_snapshot(query);
	foreach(cell, relids)
		if (take_buffer(lfirst_oid(cell), query->snapshot) > 0)
			replace_snapshot(query, query->snapshot, GetCurrentCommandId(false));
}

static List *
add_targets(List *relids, Plan *plan, PlannedStmt *statement)
{
	ListCell   *cell;

	if (!plan || !IsA(plan, ModifyTable) || ((ModifyTable *) plan)->operation == CMD_INSERT)
		return relids;
	foreach(cell, ((ModifyTable *) plan)->resultRelations)
	{
		Oid			relid = rt_fetch(lfirst_int(cell), statement->rtable)->relid;

		if (is_iceberg_oid(relid))
			relids = lappend_oid(relids, relid);
	}
	return relids;
}

static List *
removal_targets(PlannedStmt *statement)
{
	List	   *relids = add_targets(NIL, statement->planTree, statement);
	ListCell   *cell;

	foreach(cell, statement->hasModifyingCTE ? statement->subplans : NIL)
		relids = add_targets(relids, lfirst(cell), statement);
	return relids;
}

/* FOR UPDATE and FOR SHARE lock all of a table's rows against removal. */
static bool
lock_marked_table(QueryDesc *query, PlanRowMark *mark)
{
	Oid			relid = rt_fetch(mark->rti, query->plannedstmt->rtable)->relid;
	LOCKMODE	mode = mark->strength >= LCS_FORNOKEYUPDATE ? ExclusiveLock : ShareLock;

	if (!RowMarkRequiresRowShareLock(mark->markType) || !is_iceberg_oid(relid))
		return false;
	if (mark->waitPolicy != LockWaitError)
		LockDatabaseObject(RelationRelationId, relid, REMOVAL_LOCK, mode);
	else if (!ConditionalLockDatabaseObject(RelationRelationId, relid, REMOVAL_LOCK, mode))
		ereport(ERROR, errcode(ERRCODE_LOCK_NOT_AVAILABLE),
				errmsg("could not obtain lock on row in relation \"%s\"", get_rel_name(relid)));
	if (IsolationUsesXactSnapshot())
		python_read("check_no_removals", list_make1(oid_text(relid)), query->snapshot);
	return true;
}

static void
start(QueryDesc *query, int flags)
{
	/* A read-only transaction is about to get Postgres's own error, and must not wait for it. */
	if (!(flags & EXEC_FLAG_EXPLAIN_ONLY) && !XactReadOnly)
	{
		ListCell   *cell;

		prepare_removal(query, removal_targets(query->plannedstmt));
		foreach(cell, query->plannedstmt->rowMarks)
			if (lock_marked_table(query, lfirst(cell)))
				renew_snapshot(query);
	}
	(next_start ? next_start : standard_ExecutorStart) (query, flags);
}

static void
finish(QueryDesc *query)
{
	ListCell   *cell;

	(next_finish ? next_finish : standard_ExecutorFinish) (query);
	foreach(cell, IsolationUsesXactSnapshot() ? removal_targets(query->plannedstmt) : NIL)
		check_deletes(lfirst_oid(cell));
}

void
init_locks(void)
{
	next_start = ExecutorStart_hook;
	ExecutorStart_hook = start;
	next_finish = ExecutorFinish_hook;
	ExecutorFinish_hook = finish;
}

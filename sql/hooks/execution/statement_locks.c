/* The lock that a statement takes as it starts, if it is to claim rows. sql/objects/07_locks.sql describes them all. */
#include "execution/execution.h"

#include "access/xact.h"
#include "catalog/pg_class.h"
#include "executor/executor.h"
#include "miscadmin.h"
#include "parser/parsetree.h"
#include "storage/lmgr.h"
#include "utils/lsyscache.h"
#include "utils/snapmgr.h"

/* The statement goes on as if it had begun now, after the writer that it may have waited for. */
static void
renew_snapshot(QueryDesc *query)
{
	Snapshot	old = query->snapshot;
	bool		active = GetActiveSnapshot() == old;

	if (active)
		PopActiveSnapshot();
	PushCopiedSnapshot(GetTransactionSnapshot());
	GetActiveSnapshot()->curcid = old->curcid;
	query->snapshot = RegisterSnapshot(GetActiveSnapshot());
	if (!active)
		PopActiveSnapshot();
	UnregisterSnapshot(old);
}

/* Without tombstones, as by TRUNCATE or by another engine. */
static bool
has_lost_rows_since(Oid relid, Snapshot snapshot)
{
	TablePointer seen = read_pointer(relid, snapshot);

	return seen.exists && seen.removals != read_pointer(relid, SnapshotSelf).removals;
}

/* `mode` is for a table whose rows cannot be locked one by one. */
static void
lock_table(QueryDesc *query, Oid relid, LOCKMODE mode, LockWaitPolicy wait)
{
	bool		has_tids = traits_of(relid).has_tids;
	TableLock	part = is_on_branch(relid) ? BRANCHES_LOCK : WRITERS_LOCK;

	mode = has_tids ? RowShareLock : mode;
	if (wait != LockWaitError)
		lock_part(relid, part, mode);
	else if (!ConditionalLockDatabaseObject(RelationRelationId, relid, part, mode))
		ereport(ERROR, errcode(ERRCODE_LOCK_NOT_AVAILABLE),
				errmsg("could not obtain lock on row in relation \"%s\"", get_rel_name(relid)));
	if (has_tids && !has_lost_rows_since(relid, query->snapshot))
		return;
	if (!IsolationUsesXactSnapshot())
		renew_snapshot(query);
	else if (has_tids)
		ereport(ERROR, errcode(ERRCODE_T_R_SERIALIZATION_FAILURE), errmsg("could not serialize access due to concurrent update"));
}

static Oid
relid_at(QueryDesc *query, Index index)
{
	return rt_fetch(index, query->plannedstmt->rtable)->relid;
}

static List *
add_targets(List *relids, Plan *plan, QueryDesc *query)
{
	ListCell   *cell;

	/* Another extension may have wrapped the ModifyTable. */
	foreach(cell, plan && IsA(plan, CustomScan) ? ((CustomScan *) plan)->custom_plans : NIL)
		relids = add_targets(relids, lfirst(cell), query);
	if (!plan || !IsA(plan, ModifyTable) || ((ModifyTable *) plan)->operation == CMD_INSERT)
		return relids;
	foreach(cell, ((ModifyTable *) plan)->resultRelations)
		if (is_iceberg_oid(relid_at(query, lfirst_int(cell))))
			relids = lappend_oid(relids, relid_at(query, lfirst_int(cell)));
	return relids;
}

static List *
removal_targets(QueryDesc *query)
{
	PlannedStmt *statement = query->plannedstmt;
	List	   *relids = add_targets(NIL, statement->planTree, query);
	ListCell   *cell;

	foreach(cell, statement->hasModifyingCTE ? statement->subplans : NIL)
		relids = add_targets(relids, lfirst(cell), query);
	list_sort(relids, list_oid_cmp);
	return relids;
}

void
lock_at_start(QueryDesc *query, int flags)
{
	ListCell   *cell;

	/* A read-only transaction is about to get Postgres's own error, and must not wait for it. */
	if ((flags & EXEC_FLAG_EXPLAIN_ONLY) || XactReadOnly)
		return;
	foreach(cell, removal_targets(query))
		lock_table(query, lfirst_oid(cell), ExclusiveLock, LockWaitBlock);
	foreach(cell, query->plannedstmt->rowMarks)
	{
		PlanRowMark *mark = lfirst(cell);

		if (RowMarkRequiresRowShareLock(mark->markType) && is_iceberg_oid(relid_at(query, mark->rti)))
			lock_table(query, relid_at(query, mark->rti), mark->strength >= LCS_FORNOKEYUPDATE ? ExclusiveLock : ShareLock,
					   mark->waitPolicy);
	}
}

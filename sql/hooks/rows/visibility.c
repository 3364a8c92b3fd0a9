/* Whether a row exists for a snapshot. The answer comes from heap rows alone, never from the sidecar. */
#include "rows/rows.h"

#include "access/subtrans.h"
#include "access/transam.h"
#include "storage/predicate.h"
#include "storage/procarray.h"

#if PG_VERSION_NUM < 170000
#define TransamVariables ShmemVariableCache
#endif

/* What the changes and the live rows say of one row. */
typedef struct Evidence
{
	bool		is_added;
	bool		is_removed;
	bool		has_trace;		/* some snapshot may see it added */
	bool		is_removed_for_all;
	TransactionId adder;		/* these two if the snapshot does not see them yet */
	TransactionId remover;
	uint32		token;
} Evidence;

/* `snapshot` is an MVCC one. With `sees_own`, it also sees what this command and later ones did. */
static Evidence
gather(Relation table, int64 row, Snapshot snapshot, bool sees_own, bool born)
{
	Oid			relid = RelationGetRelid(table);
	CommandId	batched = batched_removal(relid, row);
	Evidence	found = {born, batched != InvalidCommandId && (sees_own || batched < snapshot->curcid), born};
	ChangeScan	scan;

	begin_changes(&scan, relid, row, row, false);
	while (next_change(&scan))
	{
		if (scan.kind == ROW_LOCKED || !span_with(&scan, row))
			continue;

		bool		is_seen = (sees_own && scan.is_mine && scan.command >= snapshot->curcid) ||
			entry_is_visible(&scan.entries, snapshot);
		bool		is_later = !is_seen && !scan.is_mine && XidInMVCCSnapshot(scan.xid, snapshot);

		if (scan.kind == ROW_ADDED)
		{
			found.has_trace = true;
			found.is_added |= is_seen;
			found.adder = is_later ? scan.xid : found.adder;
			found.token = is_later ? scan.token : found.token;
		}
		else
		{
			found.is_removed |= is_seen || span_with(&scan, row)->mode == NEVER_THERE;
			found.remover = is_later ? scan.xid : found.remover;
			found.is_removed_for_all |= !scan.is_mine && !is_later &&
				GlobalVisTestIsRemovableXid(scan.entries.unvacuumed.vistest, scan.xid) && has_committed(scan.xid);
		}
	}
	end_changes(&scan);
	if (!found.is_added && !found.is_removed)
	{
		Bits		live,
					in_any;

		read_live_rows(relid, row / CHUNK_ROWS, snapshot, false, &live, &in_any);
		found.is_added = has_bit(&live, row);
		found.has_trace |= has_bit(&in_any, row);
	}
	return found;
}

/* For SERIALIZABLE: the snapshot has read past a change of this transaction. */
void
note_unseen_writer(Relation table, TransactionId xid, Snapshot snapshot)
{
	if (TransactionIdIsValid(xid) && CheckForSerializableConflictOutNeeded(table, snapshot))
		CheckForSerializableConflictOut(table, SubTransGetTopmostTransaction(xid), snapshot);
}

static bool
is_visible_to_mvcc(Relation table, int64 row, Snapshot snapshot, Evidence found)
{
	ItemPointerData tid;

	if (!found.is_added || found.is_removed)
	{
		note_unseen_writer(table, found.is_added ? InvalidTransactionId : found.adder, snapshot);
		return false;
	}
	tid_of_row(&tid, row);
	PredicateLockTID(table, &tid, snapshot, InvalidTransactionId);
	note_unseen_writer(table, found.remover, snapshot);
	return true;
}

/* The caller waits for a transaction that is named here, and then asks again. */
static bool
is_visible_to_dirty(Snapshot dirty, Evidence found)
{
	dirty->xmin = found.is_added ? InvalidTransactionId : found.adder;
	dirty->speculativeToken = found.is_added ? 0 : found.token;
	dirty->xmax = found.is_added ? found.remover : InvalidTransactionId;
	if (found.is_removed || !(found.is_added || TransactionIdIsValid(found.adder)))
		return false;
	if (TransactionIdIsValid(dirty->xmin) || TransactionIdIsValid(dirty->xmax))
		write_claims();
	return true;
}

/* `is_dead` is set if no snapshot can see the row any more. */
bool
row_is_visible(Relation table, int64 row, Snapshot snapshot, bool born, bool *is_dead)
{
	bool		is_mvcc = IsMVCCSnapshot(snapshot);

	/* An upsert of many rows asks twice for each: before it updates the row, and for the new version's key. */
	if (snapshot->snapshot_type == SNAPSHOT_DIRTY)
	{
		bool		is_live = is_live_in_batch(RelationGetRelid(table), row);

		*is_dead = false;
		if (is_live || batched_removal(RelationGetRelid(table), row) != InvalidCommandId)
			return is_visible_to_dirty(snapshot, (Evidence) {.is_added = true, .is_removed = !is_live});
	}

	/* One snapshot for all entries: a flush that commits meanwhile replaces some by others. */
	Snapshot	used = is_mvcc ? snapshot : RegisterSnapshot(latest_snapshot());
	Evidence	found = gather(table, row, used, !is_mvcc, born);

	if (!is_mvcc)
		UnregisterSnapshot(used);
	*is_dead = found.is_removed_for_all || (!found.has_trace && !found.is_removed);
	switch (snapshot->snapshot_type)
	{
		case SNAPSHOT_MVCC:
			return is_visible_to_mvcc(table, row, snapshot, found);
		case SNAPSHOT_DIRTY:
			return is_visible_to_dirty(snapshot, found);
		case SNAPSHOT_SELF:
			return found.is_added && !found.is_removed;
		default:
			return !*is_dead;
	}
}

/* The last that updates which the snapshot sees have made of the row. */
int64
latest_version(Oid relid, int64 row, Snapshot snapshot)
{
	for (int64 successor = row; successor >= 0;)
	{
		ChangeScan	scan;
		Span	   *span;

		row = successor;
		successor = NO_SUCCESSOR;
		begin_changes(&scan, relid, row, row, false);
		while (next_change(&scan))
			if (scan.kind == ROW_REMOVED && (span = span_with(&scan, row)) && span->successor >= 0 &&
				(scan.is_mine ? scan.command < snapshot->curcid : !XidInMVCCSnapshot(scan.xid, snapshot) && has_committed(scan.xid)))
				successor = span->successor + row - span->first;
		end_changes(&scan);
	}
	return row;
}

static bool
seems_dead(Oid relid, int64 row, TransactionId *removed_by)
{
	ChangeScan	scan;
	bool		has_trace = false;
	Bits		unused,
				in_any;

	*removed_by = InvalidTransactionId;
	begin_changes(&scan, relid, row, row, true);
	while (next_change(&scan))
	{
		if (scan.kind == ROW_LOCKED || !TransactionIdIsValid(scan.xid) || !span_with(&scan, row))
			continue;
		if (scan.kind == ROW_ADDED)
			has_trace |= TransactionIdIsInProgress(scan.xid) || TransactionIdDidCommit(scan.xid);
		else if (GlobalVisTestIsRemovableXid(scan.entries.unvacuumed.vistest, scan.xid) && has_committed(scan.xid))
			*removed_by = scan.xid;
	}
	end_changes(&scan);
	if (TransactionIdIsValid(*removed_by) || has_trace)
		return TransactionIdIsValid(*removed_by);
	read_live_rows(relid, row / CHUNK_ROWS, NULL, true, &unused, &in_any);
	return !has_bit(&in_any, row);
}

/*
 * Whether its index entries may be deleted. A standby must first cancel the queries that do not see
 * `removed_by`. Once the row's entries are vacuumed, that has happened.
 */
bool
row_is_dead(Oid relid, int64 row, TransactionId *removed_by)
{
	volatile uint64 *completions = &TransamVariables->xactCompletionCount;

	/* VACUUM keeps no entry from being pruned, so it could miss both versions of one that a commit replaces. */
	for (;;)
	{
		uint64		before = *completions;

		if (!seems_dead(relid, row, removed_by))
			return false;
		if (TransactionIdIsValid(*removed_by) || *completions == before)
			return true;
	}
}

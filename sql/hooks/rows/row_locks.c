/* Row locks. To claim a row is to look at its changes and to add one, with nobody in between. */
#include "rows/rows.h"

#include "access/subtrans.h"
#include "access/transam.h"
#include "storage/predicate.h"
#include "storage/procarray.h"

#define NOT_HELD (-1)

/* What stands in a claim's way. */
typedef struct Verdict
{
	TM_Result	result;
	TransactionId xid;			/* of the removal, or to wait for if the result is TM_BeingModified */
	CommandId	command;
	int64		successor;
	bool		passes_update;	/* one that leaves the key, and so lets a key be shared */
	bool		is_superseded;	/* that update has committed */
	int			held;			/* the strongest mode that this transaction has */
	List	   *sharers;		/* other transactions, whose locks do not conflict */
} Verdict;

static bool
modes_conflict(LockTupleMode one, LockTupleMode other)
{
	return one == LockTupleExclusive || other == LockTupleExclusive ||
		(Max(one, other) == LockTupleNoKeyExclusive && Min(one, other) != LockTupleKeyShare);
}

static void
weigh_own_change(Verdict *verdict, ChangeScan *change, Span *span, Claim *claim)
{
	if (change->kind == ROW_LOCKED)
		verdict->held = Max(verdict->held, span->mode);
	else if (change->kind == ROW_REMOVED || (change->command >= claim->command && verdict->result == TM_Ok))
	{
		verdict->result = change->kind == ROW_REMOVED ? TM_SelfModified : TM_Invisible;
		verdict->xid = change->xid;
		verdict->command = change->command;
		verdict->successor = span->successor;
	}
}

static void
weigh_rival_change(Verdict *verdict, ChangeScan *change, Span *span, Claim *claim)
{
	bool		is_running = TransactionIdIsInProgress(change->xid);
	bool		conflicts = modes_conflict(span->mode, claim->mode);

	if (!is_running && (change->kind == ROW_LOCKED || !TransactionIdDidCommit(change->xid)))
		return;
	if (change->kind == ROW_REMOVED)
	{
		verdict->successor = span->successor;
		verdict->passes_update = !conflicts;
		verdict->is_superseded = !is_running;
	}
	if (!conflicts && change->kind == ROW_LOCKED)
		verdict->sharers = list_append_unique_oid(verdict->sharers, change->xid);
	else if (conflicts && (!is_running || verdict->result == TM_Ok))
	{
		verdict->result = is_running ? TM_BeingModified : span->successor == NO_SUCCESSOR ? TM_Deleted : TM_Updated;
		verdict->xid = change->xid;
	}
}

static Verdict
examine(Claim *claim, int64 row)
{
	Verdict		verdict = {.result = TM_Ok, .command = InvalidCommandId, .successor = NO_SUCCESSOR, .held = NOT_HELD};
	ChangeScan	scan;

	begin_changes(&scan, RelationGetRelid(claim->table), row, row, false);
	while (next_change(&scan))
	{
		Span	   *span = span_with(&scan, row);

		if (!span)
			continue;

		Span		own = {row, span->successor + (span->successor < 0 ? 0 : row - span->first), 1, span->mode};

		if (scan.is_mine)
			weigh_own_change(&verdict, &scan, &own, claim);
		else if (scan.kind != ROW_ADDED && claim->has_rivals)
			weigh_rival_change(&verdict, &scan, &own, claim);
	}
	end_changes(&scan);
	return verdict;
}

static void
record_claim(Claim *claim, int64 row, Verdict *verdict)
{
	Oid			relid = RelationGetRelid(claim->table);
	Span		span = {row, claim->removes ? claim->successor : NO_SUCCESSOR, 1, Max((int) claim->mode, verdict->held)};
	Spans		spans = {.items = &span, .count = 1, .capacity = 1};
	ListCell   *cell;

	claim->was_locked = verdict->held != NOT_HELD;
	if (claim->removes)
		record_changes(relid, ROW_REMOVED, &spans, claim->command, true);
	else if (verdict->held < (int) claim->mode && !verdict->is_superseded)
		record_changes(relid, ROW_LOCKED, &spans, claim->command, false);
	foreach(cell, span.successor >= 0 ? verdict->sharers : NIL)
		record_inherited_lock(relid, span.successor, lfirst_oid(cell), claim->command);
}

/* Records the claim if nothing stands in its way. */
static Verdict
try_claim(Claim *claim, int64 row)
{
	Oid			relid = RelationGetRelid(claim->table);
	ItemPointerData turn;

	/* A TID that no row has, since the row's own is the queue of those who wait. */
	tid_of_row(&turn, row);
	turn.ip_posid += 1 << ROW_OFFSET_BITS;
	lock_part(relid, CLAIMS_LOCK, RowExclusiveLock);
	LockTuple(claim->table, &turn, ExclusiveLock);

	Verdict		verdict = examine(claim, row);

	if (verdict.result == TM_Ok)
		record_claim(claim, row, &verdict);
	UnlockTuple(claim->table, &turn, ExclusiveLock);
	unlock_part(relid, CLAIMS_LOCK, RowExclusiveLock);
	return verdict;
}

/*
 * A direct write has a subtransaction of its own. Once that is over, Postgres would wait for the whole
 * transaction, and miss a rollback to the user's savepoint.
 */
static TransactionId
open_ancestor(TransactionId xid)
{
	for (;;)
	{
		TransactionId parent = SubTransGetParent(xid);
		LOCKTAG		tag;

		SET_LOCKTAG_TRANSACTION(tag, xid);
		if (!TransactionIdIsValid(parent) || LockAcquire(&tag, ShareLock, false, true) == LOCKACQUIRE_NOT_AVAIL)
			return xid;
		LockRelease(&tag, ShareLock, false);
		if (!TransactionIdIsInProgress(xid))
			return xid;
		xid = parent;
	}
}

/* As on heap, waiters queue on the row's heavyweight lock, unless they have a lock on the row already. */
static Verdict
claim_version(Claim *claim, int64 row)
{
	static const LOCKMODE queue_modes[] = {AccessShareLock, RowShareLock, ExclusiveLock, AccessExclusiveLock};
	XLTW_Oper	purpose = !claim->removes ? XLTW_Lock : claim->successor == NO_SUCCESSOR ? XLTW_Delete : XLTW_Update;
	ItemPointerData tid;
	bool		is_queued = false;
	Verdict		verdict;

	tid_of_row(&tid, row);
	while ((verdict = try_claim(claim, row)).result == TM_BeingModified)
	{
		if (claim->wait == LockWaitError)
			ereport(ERROR, errcode(ERRCODE_LOCK_NOT_AVAILABLE),
					errmsg("could not obtain lock on row in relation \"%s\"", RelationGetRelationName(claim->table)));
		if (claim->wait == LockWaitSkip)
			return (Verdict) {.result = TM_WouldBlock, .successor = NO_SUCCESSOR};
		write_claims();
		if (!is_queued && verdict.held == NOT_HELD && row == claim->row)
		{
			LockTuple(claim->table, &tid, queue_modes[claim->mode]);
			is_queued = true;
		}
		XactLockTableWait(open_ancestor(verdict.xid), claim->table, &tid, purpose);
	}
	if (is_queued)
		UnlockTuple(claim->table, &tid, queue_modes[claim->mode]);
	return verdict;
}

/* A shared key stays shared in the versions that follow. */
static Verdict
claim_alone(Claim *claim)
{
	lock_part(RelationGetRelid(claim->table), WRITERS_LOCK, RowShareLock);

	Verdict		first = claim_version(claim, claim->row);
	Verdict		last = first;

	while (last.result == TM_Ok && last.passes_update)
		last = claim_version(claim, last.successor);
	if (first.passes_update && (last.result == TM_Updated || last.result == TM_Deleted || last.result == TM_WouldBlock))
		first.result = last.result;
	return first;
}

TM_Result
claim_row(Claim *claim, TM_FailureData *failure)
{
	Verdict		verdict = {.result = TM_Ok, .successor = NO_SUCCESSOR};
	Batched		batched = batch_claim(claim, &verdict.command);
	ItemPointerData tid;

	if (batched == NOT_BATCHED)
		verdict = claim_alone(claim);
	else if (batched == ALREADY_REMOVED)
	{
		verdict.result = TM_SelfModified;
		verdict.xid = GetCurrentTransactionId();
	}
	tid_of_row(&tid, claim->row);
	*failure = (TM_FailureData) {.ctid = tid, .xmax = verdict.xid, .cmax = verdict.command};
	if (verdict.successor == MOVED_AWAY)
		ItemPointerSetMovedPartitions(&failure->ctid);
	else if (verdict.successor != NO_SUCCESSOR)
		tid_of_row(&failure->ctid, verdict.successor);

	/* After the tombstone, so that a reader either sees that or has left its predicate lock. */
	if (verdict.result == TM_Ok && claim->removes)
		CheckForSerializableConflictIn(claim->table, &tid, ItemPointerGetBlockNumber(&tid));
	return verdict.result;
}

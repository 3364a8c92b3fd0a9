/*
 * Ties unpublished work to the fate of its transaction and savepoints.
 *
 * Publishing can fail, so it must come before another extension's callback does what cannot be
 * undone: postgres_fdw commits on its remote servers there. Postgres calls the newest callback
 * first, and any statement may add one, so ours is registered anew after each. That includes the
 * statements of deferred triggers and held cursors, which run before the callbacks.
 */
#include "table/table.h"

#include "access/xact.h"
#include "common/hashfn.h"
#include "miscadmin.h"
#include "storage/proc.h"

#if PG_VERSION_NUM >= 170000
#define lxid vxid.lxid
#endif

/*
 * A number for this transaction, at whose end definitions are stale: it has some from elsewhere.
 * No other transaction in the cluster has it, and parallel workers have their leader's.
 */
PG_FUNCTION_INFO_V1(watch_transaction);
Datum
watch_transaction(PG_FUNCTION_ARGS)
{
	PGPROC	   *leader = MyProc->lockGroupLeader ? MyProc->lockGroupLeader : MyProc;
	int64		identity[] = {leader->pid, leader->lxid, GetCurrentTransactionStartTimestamp()};

	open_work.is_watched = true;
	return hash_any_extended((unsigned char *) identity, sizeof(identity), 0);
}

PG_FUNCTION_INFO_V1(is_preparing);
Datum
is_preparing(PG_FUNCTION_ARGS)
{
	PG_RETURN_BOOL(open_work.is_preparing);
}

void
require_open_transaction(void)
{
	if (unlikely(open_work.is_closed))
		ereport(ERROR, errcode(ERRCODE_INVALID_TRANSACTION_STATE),
				errmsg("cannot change an Iceberg table this late in a commit"),
				errhint("List pglake in shared_preload_libraries before the extension that makes the change."));
}

static void
publish_before_commit(XactEvent event, void *unused)
{
	if (event != XACT_EVENT_PRE_COMMIT && event != XACT_EVENT_PRE_PREPARE)
		return;
	open_work.is_committing = true;
	open_work.is_preparing = event == XACT_EVENT_PRE_PREPARE;
	write_claims();
	if (open_work.contents)
		resume_statement_timeout();
	publish_pending();

	/* A cancel must strike now, and not once the next callback has sent its COMMIT. */
	end_resumed_timeout();
	CHECK_FOR_INTERRUPTS();
}

/* Not while Postgres walks the list of callbacks, as it does when one of them runs SQL. */
void
become_first_callback(void)
{
	if (open_work.is_committing)
		return;
	UnregisterXactCallback(publish_before_commit, NULL);
	RegisterXactCallback(publish_before_commit, NULL);
}

/* Its callback keeps its place in the list, so this also publishes what those before it have written. */
void
settle_open_work(XactEvent event)
{
	switch (event)
	{
		case XACT_EVENT_PRE_COMMIT:
		case XACT_EVENT_PRE_PREPARE:
			publish_before_commit(event, NULL);
			close_row_log();
			open_work.is_closed = true;
			break;
		case XACT_EVENT_PARALLEL_PRE_COMMIT:
			break;
		default:
			end_resumed_timeout();
			schema_generation += open_work.is_watched;
			open_work = (OpenWork) {0};
			forget_claims(InvalidSubTransactionId);
			end_sidecar_transaction(event == XACT_EVENT_ABORT);
	}
}

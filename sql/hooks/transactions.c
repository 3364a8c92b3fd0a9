/* Ties unpublished work to the fate of its transaction and savepoints. */
#include "table.h"

#include "access/xact.h"

static int64 watched_transactions = 0;

/* A number for this transaction, at whose end definitions are stale: it has some from elsewhere. */
PG_FUNCTION_INFO_V1(watch_transaction);
Datum
watch_transaction(PG_FUNCTION_ARGS)
{
	watched_transactions += !open_work.is_watched;
	open_work.is_watched = true;
	PG_RETURN_INT64(watched_transactions);
}

PG_FUNCTION_INFO_V1(is_preparing);
Datum
is_preparing(PG_FUNCTION_ARGS)
{
	PG_RETURN_BOOL(open_work.is_preparing);
}

static void
on_transaction(XactEvent event, void *unused)
{
	switch (event)
	{
		case XACT_EVENT_PRE_COMMIT:
		case XACT_EVENT_PRE_PREPARE:
			open_work.is_preparing = event == XACT_EVENT_PRE_PREPARE;
			publish_pending();
			close_row_log();
			break;
		case XACT_EVENT_PARALLEL_PRE_COMMIT:
			break;
		default:
			schema_generation += open_work.is_watched;
			open_work = (OpenWork) {0};
			end_sidecar_transaction(event == XACT_EVENT_ABORT);
	}
}

static void
on_subtransaction(SubXactEvent event, SubTransactionId id, SubTransactionId parent, void *unused)
{
	if (event == SUBXACT_EVENT_ABORT_SUB)
		roll_back_pending(id);
}

void
init_transactions(void)
{
	RegisterXactCallback(on_transaction, NULL);
	RegisterSubXactCallback(on_subtransaction, NULL);
}

/* Ties unpublished work to the fate of its transaction and savepoints. */
#include "table.h"

#include "access/xact.h"

static void
on_transaction(XactEvent event, void *unused)
{
	switch (event)
	{
		case XACT_EVENT_PRE_COMMIT:
		case XACT_EVENT_PRE_PREPARE:
			publish_pending();
			break;
		case XACT_EVENT_PARALLEL_PRE_COMMIT:
			break;
		default:
			forget_pending();
			end_sidecar_transaction();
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

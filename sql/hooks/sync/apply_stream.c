/*
 * Stands between a sync's worker and its connection. It takes the changes that can be batched
 * out of the stream, and drops commits that follow closely on another, so that several source
 * transactions commit here as one.
 *
 * The worker tells the source that it has all WAL up to the last position that it has seen, and hands
 * that position to the workers that copy tables. So from a dropped commit until the next real one, it
 * is shown no position. A keepalive then brings it up to date.
 */
#include "sync/sync.h"

#include "access/xact.h"
#include "catalog/pg_subscription_rel.h"
#include "libpq/pqformat.h"
#include "miscadmin.h"
#include "replication/logicalproto.h"
#include "replication/logicalworker.h"
#include "replication/worker_internal.h"
#include "storage/latch.h"
#include "storage/lwlock.h"
#include "utils/inval.h"
#include "utils/memutils.h"
#include "utils/syscache.h"
#include "utils/timestamp.h"
#include "utils/wait_event.h"

#define MS_BETWEEN_COMMITS 100

/* A message is its kind, two positions or one, and the time. */
#define DATA 'w'
#define KEEPALIVE 'k'
#define DATA_HEADER_BYTES 25

#if PG_VERSION_NUM < 160000
#define LOGICALREP_STREAM_OFF false
#endif

#if PG_VERSION_NUM >= 180000
#define running_workers(subscription) logicalrep_workers_find(subscription, true, false)
#else
#define running_workers(subscription) logicalrep_workers_find(subscription, true)
#endif

static WalReceiverFunctionsType functions;
static walrcv_receive_fn next_receive;

static bool is_batching;		/* in the open transaction */
static bool is_subscription_stale;
static XLogRecPtr final_lsn;	/* of the current source transaction */
static StringInfoData held_commit;
static StringInfoData own_message;
static XLogRecPtr hidden_lsn;
static TimestampTz next_commit;
static bool has_committed;
static bool has_heard_source;

bool
is_worker_of_sync(void)
{
	return IsLogicalWorker() && MySubscription && strncmp(MySubscription->name, "pglake_", strlen("pglake_")) == 0;
}

static bool
has_usual_options(void)
{
	return !MySubscription->binary && MySubscription->stream == LOGICALREP_STREAM_OFF &&
		MySubscription->twophasestate == LOGICALREP_TWOPHASE_STATE_DISABLED && XLogRecPtrIsInvalid(MySubscription->skiplsn);
}

/* The worker ignores a message of an unknown kind. */
static int
nothing(char **message)
{
	*message = "";
	return 1;
}

static void
hide_position(char *message, int length)
{
	StringInfoData header = {message, length, .cursor = 1};
	XLogRecPtr	lsn = pq_getmsgint64(&header);

	hidden_lsn = Max(hidden_lsn, lsn);
	memset(message + 1, 0, sizeof(XLogRecPtr) * (*message == DATA ? 2 : 1));
}

static int
commit(char **message)
{
	int			length = held_commit.len;

	apply_batch();
	*message = held_commit.data;
	held_commit.len = 0;
	has_committed = true;
	return length;
}

static int
show_position(char **message)
{
	resetStringInfo(&own_message);
	pq_sendbyte(&own_message, KEEPALIVE);
	pq_sendint64(&own_message, hidden_lsn);
	pq_sendint64(&own_message, GetCurrentTimestamp());
	pq_sendbyte(&own_message, false);
	hidden_lsn = InvalidXLogRecPtr;
	has_committed = false;
	next_commit = TimestampTzPlusMilliseconds(GetCurrentTimestamp(), MS_BETWEEN_COMMITS);
	*message = own_message.data;
	return own_message.len;
}

/* Postgres reads a changed subscription only if it starts the transaction itself. */
static bool
take_change(char action, StringInfo body)
{
	if (!has_usual_options())
		return false;
	if (!IsTransactionState())
	{
		MemoryContext outer = CurrentMemoryContext;

		if (is_subscription_stale)
			return is_subscription_stale = false;
		SetCurrentStatementStartTimestamp();
		StartTransactionCommand();
		MemoryContextSwitchTo(outer);
	}
	is_batching = superuser_arg(MySubscription->owner);
	return is_batching && batch_change(action, body, final_lsn);
}

/* False if the worker is to get it. */
static bool
take_message(char *message, int length)
{
	StringInfoData body = {message, length, .cursor = DATA_HEADER_BYTES};
	char		action = pq_getmsgbyte(&body);

	if (action == LOGICAL_REP_MSG_BEGIN)
	{
		final_lsn = pq_getmsgint64(&body);
		held_commit.len = 0;
		return false;
	}
	if (action == LOGICAL_REP_MSG_COMMIT && is_batching)
	{
		hide_position(message, length);
		appendBinaryStringInfo(&held_commit, message, length);
		return true;
	}

	/* The worker makes no use of it, but would refuse it in an open transaction. */
	if (action == LOGICAL_REP_MSG_ORIGIN)
		return is_batching;
	if ((action == LOGICAL_REP_MSG_INSERT || action == LOGICAL_REP_MSG_UPDATE || action == LOGICAL_REP_MSG_DELETE) &&
		take_change(action, &body))
		return true;
	apply_batch();
	return false;
}

static bool
is_a_copy_catching_up(void)
{
	bool		found = false;
	ListCell   *cell;

	LWLockAcquire(LogicalRepWorkerLock, LW_SHARED);
	foreach(cell, running_workers(MySubscription->oid))
	{
		char		state = ((LogicalRepWorker *) lfirst(cell))->relstate;

		found |= state == SUBREL_STATE_CATCHUP || state == SUBREL_STATE_SYNCDONE;
	}
	LWLockRelease(LogicalRepWorkerLock);
	return found;
}

/*
 * The apply worker waits while a table's copy catches up with it. If it ends meanwhile, Postgres lets the next
 * one run ahead, and the table never gets the changes between the two.
 */
static void
resume_waiting_for_copies(void)
{
	while (is_a_copy_catching_up())
	{
		(void) WaitLatch(MyLatch, WL_LATCH_SET | WL_TIMEOUT | WL_EXIT_ON_PM_DEATH, MS_BETWEEN_COMMITS, PG_WAIT_EXTENSION);
		ResetLatch(MyLatch);
		CHECK_FOR_INTERRUPTS();
	}
}

/*
 * A new apply worker's position is its last commit. If it has only skipped changes since, the source resumes
 * further on, and says where in its first message. A copy that caught up with the earlier position would miss
 * the changes between the two. The worker leaves copies alone while it seems to be in a transaction.
 */
static int
receive_first(WalReceiverConn *connection, char **message, pgsocket *socket)
{
	resume_waiting_for_copies();

	int			length = next_receive(connection, message, socket);

	has_heard_source = length != 0;
	in_remote_transaction = !has_heard_source;
	return length;
}

static int
receive(WalReceiverConn *connection, char **message, pgsocket *socket)
{
	/* A table's copy comes through here too, before the changes that were made meanwhile. */
	if (am_tablesync_worker() && MyLogicalRepWorker->relstate != SUBREL_STATE_CATCHUP)
		return next_receive(connection, message, socket);

	long		pause = held_commit.len ? TimestampDifferenceMilliseconds(GetCurrentTimestamp(), next_commit) : 0;

	if (has_committed)
		return show_position(message);
	if (held_commit.len && pause == 0)
		return commit(message);

	int			length = (has_heard_source || am_tablesync_worker() ? next_receive : receive_first) (connection, message, socket);

	if (length == 0 && held_commit.len)
	{
		(void) WaitLatchOrSocket(NULL, WL_SOCKET_READABLE | WL_TIMEOUT | WL_EXIT_ON_PM_DEATH, *socket, pause, PG_WAIT_EXTENSION);
		return nothing(message);
	}
	if (length <= 0 || (**message != DATA && **message != KEEPALIVE))
		return length;
	if (**message == DATA && take_message(*message, length))
		return nothing(message);
	if (!XLogRecPtrIsInvalid(hidden_lsn))
		hide_position(*message, length);
	return length;
}

static void
note_subscription_change(Datum unused, int cache, uint32 hash)
{
	is_subscription_stale = true;
}

/* At the end of each transaction. A worker's first one comes before it connects. */
void
batch_apply_stream(void)
{
	is_batching = false;
	if (next_receive || !is_worker_of_sync() || !WalReceiverFunctions)
		return;

	MemoryContext outer = MemoryContextSwitchTo(TopMemoryContext);

	initStringInfo(&held_commit);
	initStringInfo(&own_message);
	MemoryContextSwitchTo(outer);
	CacheRegisterSyscacheCallback(SUBSCRIPTIONOID, note_subscription_change, 0);
	functions = *WalReceiverFunctions;
	if (am_tablesync_worker())
		load_copy_in_bulk(&functions);
	next_receive = functions.walrcv_receive;
	functions.walrcv_receive = receive;
	WalReceiverFunctions = &functions;
}

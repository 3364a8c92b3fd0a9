/*
 * A connection to the source of a sync. It is made by the library that subscriptions use, so a
 * connection string means the same to both.
 */
#include "sync/sync.h"

#include "catalog/pg_type.h"
#include "executor/tuptable.h"
#include "funcapi.h"
#include "miscadmin.h"
#include "replication/walreceiver.h"
#include "storage/latch.h"
#include "utils/builtins.h"
#include "utils/memutils.h"
#include "utils/timeout.h"

#define APPLICATION "pglake"

#if PG_VERSION_NUM >= 170000
#define open_connection(address, error) walrcv_connect(address, true, true, false, APPLICATION, error)
#elif PG_VERSION_NUM >= 160000
#define open_connection(address, error) walrcv_connect(address, true, false, APPLICATION, error)
#else
#define open_connection(address, error) walrcv_connect(address, true, APPLICATION, error)
#endif

#if PG_VERSION_NUM >= 160000
#define check_address(address) walrcv_check_conninfo(address, false)
#else
#define check_address(address) walrcv_check_conninfo(address)
#endif

static WalReceiverConn *connection;
static volatile sig_atomic_t is_overdue;

static void
interrupt_wait(void)
{
	is_overdue = QueryCancelPending = InterruptPending = true;
	SetLatch(MyLatch);
}

/* The library has no timeouts of its own, and a source may just go silent. */
static Datum
within(int seconds, PGFunction step, FunctionCallInfo fcinfo)
{
	static TimeoutId timer = MAX_TIMEOUTS;
	MemoryContext memory = CurrentMemoryContext;
	volatile Datum result = 0;

	if (timer == MAX_TIMEOUTS)
		timer = RegisterTimeout(USER_TIMEOUT, interrupt_wait);
	is_overdue = false;
	enable_timeout_after(timer, seconds * 1000);
	PG_TRY();
	{
		result = step(fcinfo);
		disable_timeout(timer, false);
	}
	PG_CATCH();
	{
		disable_timeout(timer, false);
		if (!is_overdue)
			PG_RE_THROW();
		MemoryContextSwitchTo(memory);
		FlushErrorState();
	}
	PG_END_TRY();
	if (is_overdue)
	{
		QueryCancelPending = false;
		ereport(ERROR, errcode(ERRCODE_CONNECTION_FAILURE), errmsg("no answer in %d seconds", seconds));
	}
	return result;
}

PG_FUNCTION_INFO_V1(disconnect_source);
Datum
disconnect_source(PG_FUNCTION_ARGS)
{
	if (connection)
		walrcv_disconnect(connection);
	connection = NULL;
	PG_RETURN_VOID();
}

static Datum
connect_step(PG_FUNCTION_ARGS)
{
	char	   *address = text_to_cstring(PG_GETARG_TEXT_PP(0));
	char	   *error = NULL;
	char	   *host;
	int			port;

	load_file("libpqwalreceiver", false);
	check_address(address);
	disconnect_source(fcinfo);

	MemoryContext memory = MemoryContextSwitchTo(TopMemoryContext);

	connection = open_connection(address, &error);
	MemoryContextSwitchTo(memory);
	if (!connection)
		ereport(ERROR, errcode(ERRCODE_CONNECTION_FAILURE), errmsg_internal("%s", error));
	walrcv_get_senderinfo(connection, &host, &port);
	PG_RETURN_TEXT_P(cstring_to_text(psprintf("%s:%d", host ? host : "", port)));
}

/* Returns the host and port. An error about the address's syntax may quote its password. */
PG_FUNCTION_INFO_V1(connect_source);
Datum
connect_source(PG_FUNCTION_ARGS)
{
	return within(PG_GETARG_INT32(1), connect_step, fcinfo);
}

static Datum
query_step(PG_FUNCTION_ARGS)
{
	int			count = PG_GETARG_INT32(1);
	Oid		   *types = palloc(count * sizeof(Oid));

	for (int i = 0; i < count; i++)
		types[i] = TEXTOID;
	if (!connection)
		ereport(ERROR, errcode(ERRCODE_CONNECTION_DOES_NOT_EXIST), errmsg("no source is connected"));

	WalRcvExecResult *result = walrcv_exec(connection, text_to_cstring(PG_GETARG_TEXT_PP(0)), count, types);

	if (result->status == WALRCV_ERROR)
		ereport(ERROR, errcode(result->sqlstate ? result->sqlstate : ERRCODE_CONNECTION_FAILURE),
				errmsg_internal("%s", result->err));
	InitMaterializedSRF(fcinfo, MAT_SRF_USE_EXPECTED_DESC);
	if (result->status == WALRCV_OK_TUPLES)
	{
		ReturnSetInfo *set = (ReturnSetInfo *) fcinfo->resultinfo;
		TupleTableSlot *row = MakeSingleTupleTableSlot(result->tupledesc, &TTSOpsMinimalTuple);

		while (tuplestore_gettupleslot(result->tuplestore, true, false, row))
		{
			slot_getallattrs(row);
			tuplestore_putvalues(set->setResult, set->setDesc, row->tts_values, row->tts_isnull);
		}
		ExecDropSingleTupleTableSlot(row);
	}
	walrcv_clear_result(result);
	return 0;
}

/* Returns the first column, as text. */
PG_FUNCTION_INFO_V1(query_source);
Datum
query_source(PG_FUNCTION_ARGS)
{
	return within(PG_GETARG_INT32(2), query_step, fcinfo);
}

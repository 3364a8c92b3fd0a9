/*
 * Lets the sidecar parse a table's copy, as it does a client's COPY. The rows are loaded as soon as the
 * worker has asked the source for them. The worker's own COPY then finds its input at an end.
 */
#include "copy/copy.h"
#include "sync/sync.h"

#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "parser/parser.h"
#include "replication/worker_internal.h"
#include "storage/latch.h"
#include "utils/lsyscache.h"
#include "utils/wait_event.h"

static walrcv_exec_fn next_execute;
static walrcv_receive_fn next_receive;
static bool is_loaded;

static bool
read_row(StringInfo input)
{
	for (;;)
	{
		char	   *row;
		pgsocket	socket;

		CHECK_FOR_INTERRUPTS();

		int			length = next_receive(LogRepWorkerWalRcvConn, &row, &socket);

		if (length > 0)
			appendBinaryStringInfoNT(input, row, length);
		if (length != 0)
			return length > 0;
		(void) WaitLatchOrSocket(MyLatch, WL_SOCKET_READABLE | WL_LATCH_SET | WL_EXIT_ON_PM_DEATH, socket, -1, PG_WAIT_EXTENSION);
		ResetLatch(MyLatch);
	}
}

/* The worker asks for a table's columns or, if it is partitioned, for a query that selects them. */
static bool
load_answer(CopyStmt *request)
{
	Oid			relid = MyLogicalRepWorker->relid;
	CopyStmt	copy = {T_CopyStmt, .is_from = true, .attlist = request->attlist};
	ListCell   *cell;

	copy.relation = makeRangeVar(get_namespace_name(get_rel_namespace(relid)), get_rel_name(relid), -1);
	foreach(cell, request->query ? castNode(SelectStmt, request->query)->targetList : NIL)
		copy.attlist = list_concat(copy.attlist, castNode(ColumnRef, lfirst_node(ResTarget, cell)->val)->fields);
	return copy.attlist && !request->options && copy_from_reader(&copy, read_row);
}

static WalRcvExecResult *
execute(WalReceiverConn *connection, const char *command, const int count, const Oid *types)
{
	WalRcvExecResult *result = next_execute(connection, command, count, types);

	if (result->status == WALRCV_OK_COPY_OUT)
		is_loaded = load_answer(castNode(CopyStmt, linitial_node(RawStmt, raw_parser(command, RAW_PARSE_DEFAULT))->stmt));
	return result;
}

static int
receive(WalReceiverConn *connection, char **message, pgsocket *socket)
{
	if (!is_loaded)
		return next_receive(connection, message, socket);
	is_loaded = false;
	return -1;
}

void
load_copy_in_bulk(WalReceiverFunctionsType *functions)
{
	next_execute = functions->walrcv_exec;
	next_receive = functions->walrcv_receive;
	functions->walrcv_exec = execute;
	functions->walrcv_receive = receive;
}

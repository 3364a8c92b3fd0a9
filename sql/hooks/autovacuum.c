/* The launcher, which visits each database in turn through a worker of its own. */
#include "vacuum.h"

#include <signal.h>

#include "access/xact.h"
#include "miscadmin.h"
#include "pgstat.h"
#include "postmaster/bgworker.h"
#include "postmaster/interrupt.h"
#include "storage/ipc.h"
#include "storage/latch.h"
#include "storage/proc.h"
#include "tcop/tcopprot.h"
#include "utils/guc.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#define LAUNCHER "pglake autovacuum launcher"
#define WORKER "pglake autovacuum worker"

PGDLLEXPORT void launch_autovacuum(Datum unused);
PGDLLEXPORT void autovacuum_database(Datum database);

static bool
is_enabled(void)
{
	return strcmp(GetConfigOption("pg_lake_iceberg.autovacuum", false, false), "on") == 0;
}

static void
reload_if_asked(void)
{
	CHECK_FOR_INTERRUPTS();
	if (!ConfigReloadPending)
		return;
	ConfigReloadPending = false;
	ProcessConfigFile(PGC_SIGHUP);
}

/* Leaves the worker in a transaction, with memory that outlasts it. */
static void
start_worker(Oid database)
{
	pqsignal(SIGHUP, SignalHandlerForConfigReload);
	pqsignal(SIGTERM, die);
	BackgroundWorkerUnblockSignals();
	BackgroundWorkerInitializeConnectionByOid(database, InvalidOid, 0);
	StartTransactionCommand();
	MemoryContextSwitchTo(AllocSetContextCreate(TopMemoryContext, "pglake autovacuum", ALLOCSET_DEFAULT_SIZES));
	next_transaction();
}

/* One table's trouble must not keep the others from being maintained. */
static void
try_table(const char *relid)
{
	MemoryContext memory = CurrentMemoryContext;

	reload_if_asked();
	PG_TRY();
	{
		if (is_enabled())
			vacuum_table(relid, list_make2("automatic", "skip_locked"));
	}
	PG_CATCH();
	{
		HOLD_INTERRUPTS();
		EmitErrorReport();
		AbortOutOfAnyTransaction();
		FlushErrorState();
		RESUME_INTERRUPTS();
		StartTransactionCommand();
		MemoryContextSwitchTo(memory);
		next_transaction();
	}
	PG_END_TRY();
}

void
autovacuum_database(Datum database)
{
	ListCell   *cell;

	start_worker(DatumGetObjectId(database));
	if (!extension_is_ready())
		purge_whole_database();
	else
		foreach(cell, lappend(python_read("tables_to_vacuum", NIL, NULL), oid_text(InvalidOid)))
			try_table(lfirst(cell));
	CommitTransactionCommand();
}

static void
visit(Oid database)
{
	BackgroundWorkerHandle *handle;
	BackgroundWorker worker = {
		.bgw_name = WORKER,
		.bgw_type = WORKER,
		.bgw_flags = BGWORKER_SHMEM_ACCESS | BGWORKER_BACKEND_DATABASE_CONNECTION,
		.bgw_start_time = BgWorkerStart_RecoveryFinished,
		.bgw_restart_time = BGW_NEVER_RESTART,
		.bgw_library_name = "pglake",
		.bgw_function_name = "autovacuum_database",
		.bgw_main_arg = ObjectIdGetDatum(database),
		.bgw_notify_pid = MyProcPid,
	};

	if (!RegisterDynamicBackgroundWorker(&worker, &handle))
		ereport(WARNING, errmsg("could not start a " WORKER),
				errhint("You might need to increase max_worker_processes."));
	else if (WaitForBackgroundWorkerShutdown(handle) == BGWH_POSTMASTER_DIED)
		proc_exit(1);
}

/* As with Postgres's own workers, DROP DATABASE need not wait for ours. */
void
stop_autovacuum_in(Oid database)
{
	for (PGPROC *process = ProcGlobal->allProcs; process < ProcGlobal->allProcs + MaxBackends; process++)
	{
		int			pid = process->pid;
		const char *type = pid && process->databaseId == database ? GetBackgroundWorkerTypeByPid(pid) : NULL;

		if (type && strcmp(type, WORKER) == 0)
			kill(pid, SIGTERM);
	}
}

static void
nap(void)
{
	TimestampTz start = GetCurrentTimestamp();

	for (;;)
	{
		reload_if_asked();

		long		left = atol(GetConfigOption("pg_lake_iceberg.autovacuum_naptime", false, false)) * 1000 -
			TimestampDifferenceMilliseconds(start, GetCurrentTimestamp());

		if (left <= 0)
			return;
		(void) WaitLatch(MyLatch, WL_LATCH_SET | WL_TIMEOUT | WL_EXIT_ON_PM_DEATH, left, PG_WAIT_EXTENSION);
		ResetLatch(MyLatch);
	}
}

void
launch_autovacuum(Datum unused)
{
	start_worker(InvalidOid);

	MemoryContext memory = CurrentMemoryContext;

	/* A copied cluster holds its files at once, and whether or not autovacuum is on. */
	for (bool first = true;; first = false)
	{
		bool		works = !first && is_enabled();
		List	   *databases = works ? list_databases(true) : NIL;
		ListCell   *cell;

		review_databases(works);
		CommitTransactionCommand();
		MemoryContextSwitchTo(memory);
		foreach(cell, databases)
			visit(lfirst_oid(cell));
		MemoryContextReset(memory);
		nap();
		StartTransactionCommand();
		MemoryContextSwitchTo(memory);
		next_transaction();
	}
}

void
init_autovacuum(void)
{
	BackgroundWorker worker = {
		.bgw_name = LAUNCHER,
		.bgw_type = LAUNCHER,
		.bgw_flags = BGWORKER_SHMEM_ACCESS | BGWORKER_BACKEND_DATABASE_CONNECTION,
		.bgw_start_time = BgWorkerStart_RecoveryFinished,
		.bgw_restart_time = 10,
		.bgw_library_name = "pglake",
		.bgw_function_name = "launch_autovacuum",
	};

	if (!IsBinaryUpgrade)
		RegisterBackgroundWorker(&worker);
}

/*
 * The one launcher of background work. Shared memory says when each database next wants a worker
 * for its jobs; a round of autovacuum also reminds the launcher of every database.
 */
#include "scheduler.h"

#include "access/xact.h"
#include "miscadmin.h"
#include "pgstat.h"
#include "postmaster/bgworker.h"
#include "postmaster/interrupt.h"
#include "storage/ipc.h"
#include "storage/latch.h"
#include "storage/lwlock.h"
#include "storage/shmem.h"
#include "tcop/tcopprot.h"
#include "utils/guc.h"
#include "utils/memutils.h"

#define LAUNCHER "pglake launcher"

/* Databases beyond this many with waiting jobs are found again by the next round. */
#define MAX_VISITS 16384

typedef struct Visit
{
	Oid			database;
	TimestampTz due;
} Visit;

static struct
{
	LWLock	   *lock;
	Latch	   *launcher;
	int			count;
	Visit		visits[MAX_VISITS];
}		   *agenda;

static shmem_request_hook_type next_request;
static shmem_startup_hook_type next_startup;

PGDLLEXPORT void launch_workers(Datum unused);

static Visit *
visit_of(Oid database)
{
	for (int i = 0; i < agenda->count; i++)
		if (agenda->visits[i].database == database)
			return &agenda->visits[i];
	return NULL;
}

void
request_visit(Oid database, TimestampTz due)
{
	LWLockAcquire(agenda->lock, LW_EXCLUSIVE);

	Visit	   *visit = visit_of(database);

	if (visit)
		visit->due = Min(visit->due, due);
	else if (due != DT_NOEND && agenda->count < MAX_VISITS)
		agenda->visits[agenda->count++] = (Visit) {database, due};
	if (agenda->launcher)
		SetLatch(agenda->launcher);
	LWLockRelease(agenda->lock);
}

void
cancel_visit(Oid database)
{
	LWLockAcquire(agenda->lock, LW_EXCLUSIVE);

	Visit	   *visit = visit_of(database);

	if (visit)
		*visit = agenda->visits[--agenda->count];
	LWLockRelease(agenda->lock);
}

static Visit
first_visit(void)
{
	Visit		first = {InvalidOid, DT_NOEND};

	LWLockAcquire(agenda->lock, LW_SHARED);
	for (int i = 0; i < agenda->count; i++)
		if (agenda->visits[i].due < first.due)
			first = agenda->visits[i];
	LWLockRelease(agenda->lock);
	return first;
}

bool
is_visit_overdue(void)
{
	return first_visit().due < from_now(-100);
}

TimestampTz
from_now(int64 milliseconds)
{
	return TimestampTzPlusMilliseconds(GetCurrentTimestamp(), milliseconds);
}

void
reload_if_asked(void)
{
	CHECK_FOR_INTERRUPTS();
	if (!ConfigReloadPending)
		return;
	ConfigReloadPending = false;
	ProcessConfigFile(PGC_SIGHUP);
}

void
sleep_at_most_until(TimestampTz end)
{
	long		left = TimestampDifferenceMilliseconds(GetCurrentTimestamp(), Min(end, from_now(3600 * 1000)));

	(void) WaitLatch(MyLatch, WL_LATCH_SET | WL_TIMEOUT | WL_EXIT_ON_PM_DEATH, left, PG_WAIT_EXTENSION);
	ResetLatch(MyLatch);
	reload_if_asked();
}

void
connect_worker(Oid database)
{
	pqsignal(SIGHUP, SignalHandlerForConfigReload);
	pqsignal(SIGTERM, die);
	BackgroundWorkerUnblockSignals();
	BackgroundWorkerInitializeConnectionByOid(database, InvalidOid, 0);
	/* The database's owner chooses its defaults, and this is a superuser's session. */
	SetConfigOption("search_path", "pg_catalog, pg_temp", PGC_SUSET, PGC_S_OVERRIDE);
	SetConfigOption("default_transaction_isolation", "read committed", PGC_SUSET, PGC_S_OVERRIDE);
	SetConfigOption("default_transaction_read_only", "off", PGC_SUSET, PGC_S_OVERRIDE);
	MemoryContextSwitchTo(AllocSetContextCreate(TopMemoryContext, "pglake worker", ALLOCSET_DEFAULT_SIZES));
}

char *
try_work(void (*work) (const char *), const char *argument)
{
	MemoryContext memory = CurrentMemoryContext;
	char	   *volatile failure = NULL;

	PG_TRY();
	{
		SetCurrentStatementStartTimestamp();
		StartTransactionCommand();
		MemoryContextSwitchTo(memory);
		work(argument);
		CommitTransactionCommand();
	}
	PG_CATCH();
	{
		HOLD_INTERRUPTS();
		MemoryContextSwitchTo(memory);

		ErrorData  *error = CopyErrorData();

		failure = psprintf("%s%s%s%s%s", error->message,
						   error->detail ? "\nDETAIL: " : "", error->detail ? error->detail : "",
						   error->hint ? "\nHINT: " : "", error->hint ? error->hint : "");
		EmitErrorReport();
		AbortOutOfAnyTransaction();
		FlushErrorState();
		RESUME_INTERRUPTS();
	}
	PG_END_TRY();
	MemoryContextSwitchTo(memory);
	return failure;
}

static BackgroundWorker
describe_worker(const char *type, const char *function)
{
	BackgroundWorker worker = {
		.bgw_flags = BGWORKER_SHMEM_ACCESS | BGWORKER_BACKEND_DATABASE_CONNECTION,
		.bgw_start_time = BgWorkerStart_RecoveryFinished,
		.bgw_restart_time = BGW_NEVER_RESTART,
		.bgw_library_name = "pglake",
	};

	strlcpy(worker.bgw_name, type, BGW_MAXLEN);
	strlcpy(worker.bgw_type, type, BGW_MAXLEN);
	strlcpy(worker.bgw_function_name, function, BGW_MAXLEN);
	return worker;
}

/* Adds the worker to `running`, unless the server has no room for one. */
static bool
start_worker(List **running, const char *type, const char *function, Oid database)
{
	static TimestampTz quiet_until;
	BackgroundWorker worker = describe_worker(type, function);
	BackgroundWorkerHandle *handle;

	worker.bgw_main_arg = ObjectIdGetDatum(database);
	worker.bgw_notify_pid = MyProcPid;
	if (RegisterDynamicBackgroundWorker(&worker, &handle))
	{
		*running = lappend(*running, handle);
		return true;
	}
	if (quiet_until < from_now(0))
	{
		ereport(WARNING, errmsg("could not start a %s", type),
				errhint("You might need to increase max_worker_processes."));
		quiet_until = from_now(60 * 1000);
	}
	return false;
}

static int
count_running(List **running)
{
	ListCell   *cell;
	pid_t		pid;

	foreach(cell, *running)
	{
		if (GetBackgroundWorkerPid(lfirst(cell), &pid) != BGWH_STOPPED)
			continue;
		pfree(lfirst(cell));
		*running = foreach_delete_current(*running, cell);
	}
	return list_length(*running);
}

/* Returns when to try again. A worker's end wakes the launcher too. */
static TimestampTz
start_job_workers(void)
{
	static List *running;

	while (count_running(&running) < atoi(GetConfigOption("pglake.max_job_workers", false, false)))
	{
		Visit		visit = first_visit();

		if (visit.due > from_now(0))
			return visit.due;
		cancel_visit(visit.database);
		if (!start_worker(&running, JOB_WORKER, "run_jobs", visit.database))
		{
			request_visit(visit.database, visit.due);
			ResetLatch(MyLatch);
			return from_now(200);
		}
	}
	return DT_NOEND;
}

/* Asks every database for its jobs, and returns them all. */
static List *
survey_databases(void)
{
	MemoryContext memory = CurrentMemoryContext;
	ListCell   *cell;

	StartTransactionCommand();

	List	   *databases = list_databases(true);

	foreach(cell, databases)
		request_visit(lfirst_oid(cell), from_now(0));
	MemoryContextSwitchTo(memory);
	databases = list_copy(databases);
	CommitTransactionCommand();
	MemoryContextSwitchTo(memory);
	return databases;
}

/* One database at a time, after the cluster as a whole. Returns when to try again. */
static TimestampTz
start_autovacuum_worker(void)
{
	static List *running;
	static List *waiting;
	static TimestampTz last_busy;
	static bool is_busy;

	if (count_running(&running) > 0)
		return DT_NOEND;
	if (!waiting)
	{
		if (is_busy)
			last_busy = from_now(0);
		is_busy = false;

		int64		naptime = atol(GetConfigOption("pg_lake_iceberg.autovacuum_naptime", false, false)) * 1000;

		if (last_busy > from_now(-naptime))
			return TimestampTzPlusMilliseconds(last_busy, naptime);
		waiting = survey_databases();
		/* A copied cluster holds its files at once, and whether or not autovacuum is on. */
		if (last_busy != 0 && !is_autovacuum_on())
		{
			list_free(waiting);
			waiting = NIL;
		}
		waiting = lcons_oid(InvalidOid, waiting);
	}
	is_busy = true;
	if (!start_worker(&running, AUTOVACUUM_WORKER,
					  last_busy == 0 || !is_autovacuum_on() ?
					  "hold_copied_files" : "autovacuum_database", linitial_oid(waiting)))
		return from_now(200);
	waiting = list_delete_first(waiting);
	return DT_NOEND;
}

void
launch_workers(Datum unused)
{
	connect_worker(InvalidOid);
	agenda->launcher = MyLatch;
	for (;;)
	{
		TimestampTz for_autovacuum = start_autovacuum_worker();
		TimestampTz for_jobs = start_job_workers();

		sleep_at_most_until(Min(for_autovacuum, for_jobs));
	}
}

static void
request_memory(void)
{
	if (next_request)
		next_request();
	RequestAddinShmemSpace(sizeof(*agenda));
	RequestNamedLWLockTranche(LAUNCHER, 1);
}

static void
attach_memory(void)
{
	bool		found;

	if (next_startup)
		next_startup();
	agenda = ShmemInitStruct(LAUNCHER, sizeof(*agenda), &found);
	if (found)
		return;
	memset(agenda, 0, sizeof(*agenda));
	agenda->lock = &GetNamedLWLockTranche(LAUNCHER)->lock;
}

void
init_scheduler(void)
{
	BackgroundWorker launcher = describe_worker(LAUNCHER, "launch_workers");

	launcher.bgw_restart_time = 5;
	RegisterBackgroundWorker(&launcher);
	next_request = shmem_request_hook;
	shmem_request_hook = request_memory;
	next_startup = shmem_startup_hook;
	shmem_startup_hook = attach_memory;
	init_jobs();
}

/* The worker that runs a database's jobs. sql/objects/20_jobs.sql decides which, and when. */
#include "scheduler.h"

#include <signal.h>

#include "access/xact.h"
#include "access/xlog.h"
#include "catalog/objectaccess.h"
#include "catalog/pg_database.h"
#include "catalog/pg_type.h"
#include "commands/dbcommands.h"
#include "commands/defrem.h"
#include "executor/spi.h"
#include "miscadmin.h"
#include "pgstat.h"
#include "postmaster/bgworker.h"
#include "storage/ipc.h"
#include "storage/lmgr.h"
#include "storage/proc.h"
#include "utils/acl.h"
#include "utils/builtins.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"

/* In milliseconds: how long jobs wait behind a slow one, and a worker for its next job. */
#define PATIENCE 1000
#define LINGER 2000

PGDLLEXPORT void run_jobs(Datum database);

static ProcessUtility_hook_type next_utility;
static object_access_hook_type next_access;

/* The database whose jobs the open transaction has changed. */
static Oid	changed_database;

static char *job;
static bool has_more_work;
static TimestampTz next_due;

/* The first value of a statement about the current job. */
static char *
ask(const char *sql, const char *argument)
{
	MemoryContext outer = CurrentMemoryContext;
	Datum		values[] = {CStringGetTextDatum(job ? job : ""), CStringGetTextDatum(argument ? argument : ""),
	BoolGetDatum(has_more_work)};

	SPI_connect();
	PushActiveSnapshot(GetTransactionSnapshot());
	SPI_execute_with_args(sql, 3, (Oid[]) {TEXTOID, TEXTOID, BOOLOID}, values, argument ? "   " : " n ", false, 0);
	MemoryContextSwitchTo(outer);

	char	   *value = SPI_getvalue(SPI_tuptable->vals[0], SPI_tuptable->tupdesc, 1);

	PopActiveSnapshot();
	SPI_finish();
	return value;
}

static void
claim(const char *unused)
{
	if (!extension_is_ready())
	{
		next_due = DT_NOEND;
		return;
	}
	job = ask("SELECT pglake.claim_job()", NULL);

	char	   *wait = ask("SELECT pglake.milliseconds_to_next_job()", NULL);

	next_due = wait ? from_now(atoll(wait)) : DT_NOEND;
}

static void
run(const char *id)
{
	pgstat_report_activity(STATE_RUNNING, ask("SELECT max(task || ' ' || subject) FROM pglake.jobs WHERE id = $1::int8", NULL));
	has_more_work = python_write("run_job", list_make1(job)) != NIL;
}

static void
finish(const char *failure)
{
	ask("SELECT pglake.finish_job($1::int8, $2, $3)", failure);
	pgstat_report_activity(STATE_IDLE, NULL);
}

/* However the worker ends, another takes over. */
static void
hand_over(int code, Datum unused)
{
	LWLockReleaseAll();
	request_visit(MyDatabaseId, code == 0 ? next_due : from_now(PATIENCE));
}

void
run_jobs(Datum database)
{
	connect_worker(DatumGetObjectId(database));
	before_shmem_exit(hand_over, 0);
	for (bool has_waited = true;; MemoryContextReset(CurrentMemoryContext))
	{
		reload_if_asked();
		cancel_visit(MyDatabaseId);
		job = NULL;
		next_due = from_now(10 * PATIENCE);
		if (try_work(claim, NULL))
			return;
		if (job)
		{
			request_visit(MyDatabaseId, Max(next_due, from_now(PATIENCE)));
			try_work(finish, try_work(run, job));
			pgstat_report_stat(false);
			has_waited = false;
			next_due = from_now(0);
		}
		else if (has_waited || next_due > from_now(LINGER))
			return;
		else
			has_waited = true;
		do
		{
			if (is_visit_overdue())
				return;
			sleep_at_most_until(Min(next_due, from_now(200)));
		} while (next_due > from_now(0));
	}
}

PG_FUNCTION_INFO_V1(wake_scheduler);
Datum
wake_scheduler(PG_FUNCTION_ARGS)
{
	changed_database = MyDatabaseId;
	PG_RETURN_VOID();
}

static void
on_transaction(XactEvent event, void *unused)
{
	if (event == XACT_EVENT_COMMIT && OidIsValid(changed_database))
		request_visit(changed_database, from_now(0));
	if (event == XACT_EVENT_COMMIT || event == XACT_EVENT_ABORT)
		changed_database = InvalidOid;
}

/* A copy has its template's jobs. */
static void
on_database(ObjectAccessType access, Oid class, Oid object, int part, void *argument)
{
	if (next_access)
		next_access(access, class, object, part, argument);
	if (class == DatabaseRelationId && access == OAT_POST_CREATE)
		changed_database = object;
	if (class == DatabaseRelationId && access == OAT_DROP)
		cancel_visit(object);
}

/* As with Postgres's own workers, a command need not wait for ours. The lock keeps new ones out. */
static void
clear_database(const char *name, LOCKMODE lock)
{
	Oid			database = get_database_oid(name, true);
	HeapTuple	tuple = SearchSysCacheCopy1(DATABASEOID, ObjectIdGetDatum(database));

	if (!tuple || RecoveryInProgress())
		return;

	Form_pg_database form = (Form_pg_database) GETSTRUCT(tuple);

	if (!form->datistemplate && !has_privs_of_role(GetUserId(), form->datdba))
		return;
	LockSharedObject(DatabaseRelationId, database, 0, lock);
	for (PGPROC *process = ProcGlobal->allProcs; process < ProcGlobal->allProcs + MaxBackends; process++)
	{
		int			pid = process->pid;
		const char *type = pid && process->databaseId == database ? GetBackgroundWorkerTypeByPid(pid) : NULL;

		if (type && (strcmp(type, JOB_WORKER) == 0 || strcmp(type, AUTOVACUUM_WORKER) == 0))
			kill(pid, SIGTERM);
	}
}

static char *
option_named(List *options, const char *name)
{
	ListCell   *cell;

	foreach(cell, options)
		if (strcmp(lfirst_node(DefElem, cell)->defname, name) == 0 && lfirst_node(DefElem, cell)->arg)
			return defGetString(lfirst(cell));
	return NULL;
}

static void
process(PlannedStmt *plan, const char *text, bool read_only, ProcessUtilityContext context,
		ParamListInfo parameters, QueryEnvironment *environment, DestReceiver *receiver, QueryCompletion *completion)
{
	Node	   *statement = plan->utilityStmt;
	bool		commits_prepared = IsA(statement, TransactionStmt) &&
		((TransactionStmt *) statement)->kind == TRANS_STMT_COMMIT_PREPARED;

	if (IsA(statement, CreatedbStmt))
	{
		char	   *template = option_named(((CreatedbStmt *) statement)->options, "template");

		clear_database(template ? template : "template1", ShareLock);
	}
	else if (IsA(statement, DropdbStmt))
		clear_database(((DropdbStmt *) statement)->dbname, AccessExclusiveLock);
	else if (IsA(statement, RenameStmt) && ((RenameStmt *) statement)->renameType == OBJECT_DATABASE)
		clear_database(((RenameStmt *) statement)->subname, AccessExclusiveLock);
	else if (IsA(statement, AlterDatabaseStmt) && option_named(((AlterDatabaseStmt *) statement)->options, "tablespace"))
		clear_database(((AlterDatabaseStmt *) statement)->dbname, AccessExclusiveLock);
	(next_utility ? next_utility : standard_ProcessUtility)
		(plan, text, read_only, context, parameters, environment, receiver, completion);
	if (commits_prepared)
		request_visit(MyDatabaseId, from_now(PATIENCE));
}

void
init_jobs(void)
{
	RegisterXactCallback(on_transaction, NULL);
	next_utility = ProcessUtility_hook;
	ProcessUtility_hook = process;
	next_access = object_access_hook;
	object_access_hook = on_database;
}

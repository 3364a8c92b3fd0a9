/* The cluster's databases, and our workers in them. */
#include "workers/workers.h"

#include <signal.h>

#include "access/heapam.h"
#include "access/xlog.h"
#include "catalog/pg_database.h"
#include "commands/dbcommands.h"
#include "miscadmin.h"
#include "postmaster/bgworker.h"
#include "storage/lmgr.h"
#include "storage/proc.h"
#include "utils/acl.h"
#include "utils/backend_status.h"
#include "utils/syscache.h"

List *
list_databases(bool only_connectable)
{
	Relation	catalog = table_open(DatabaseRelationId, AccessShareLock);
	TableScanDesc scan = table_beginscan_catalog(catalog, 0, NULL);
	HeapTuple	tuple;
	List	   *oids = NIL;

	while ((tuple = heap_getnext(scan, ForwardScanDirection)))
	{
		Form_pg_database database = (Form_pg_database) GETSTRUCT(tuple);

		/* A connection to a template would get in the way of CREATE DATABASE. */
		if (!only_connectable ||
			(database->datallowconn && !database->datistemplate && !database_is_invalid_form(database)))
			oids = lappend_oid(oids, database->oid);
	}
	table_endscan(scan);
	table_close(catalog, AccessShareLock);
	return oids;
}

/* The REST server opens another when it needs one. A session of that name has asked for this. */
static void
end_idle_rest_connections(Oid database)
{
	pgstat_clear_backend_activity_snapshot();
	for (int i = 1; i <= pgstat_fetch_stat_numbackends(); i++)
	{
#if PG_VERSION_NUM >= 160000
		PgBackendStatus *session = &pgstat_get_local_beentry_by_index(i)->backendStatus;
#else
		PgBackendStatus *session = pgstat_fetch_stat_beentry(i);
#endif

		if (session->st_databaseid == database && session->st_state == STATE_IDLE &&
			strcmp(session->st_appname, "pglake rest") == 0)
			kill(session->st_procpid, SIGTERM);
	}
}

/* As with Postgres's own workers, a command need not wait for ours. The lock keeps new ones out. */
void
end_workers(const char *name, LOCKMODE lock)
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
	end_idle_rest_connections(database);
}

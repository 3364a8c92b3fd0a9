/* Tells databases and copies of the cluster apart, for sidecar/maintenance/ledger.py. */
#include "channel.h"
#include "vacuum.h"

#include <glob.h>
#include <sys/stat.h>
#include <unistd.h>

#include "access/heapam.h"
#include "access/xact.h"
#include "access/xlog.h"
#include "catalog/objectaccess.h"
#include "catalog/pg_database.h"
#include "commands/dbcommands.h"
#include "commands/defrem.h"
#include "common/hashfn.h"
#include "miscadmin.h"
#include "utils/inval.h"
#include "utils/snapmgr.h"

static ProcessUtility_hook_type next_utility;
static object_access_hook_type next_access;

/* A hash of where the data directory is: a copy differs in at least one of these. */
static uint64 place;

/* Of the CREATE DATABASE that is running. */
static char template_name[NAMEDATALEN];

char *
writer_name(void)
{
	PreventCommandDuringRecovery("a change to Iceberg files");

	uint64		xid = U64FromFullTransactionId(GetTopFullTransactionId());
	uint64		history[] = {GetSystemIdentifier(), GetWALInsertionTimeLine()};
	uint64		instance = hash_bytes_extended((unsigned char *) history, sizeof(history), place);

	return psprintf("%012llx-%u-" UINT64_FORMAT, (unsigned long long) (instance >> 16), MyDatabaseId, xid);
}

/* Whether a database, or with "*" any, has written files. One that has not needs no sidecar. */
static bool
is_in_ledger(const char *database)
{
	glob_t		found;
	bool		any = glob(psprintf("pglake_ledger/*-%s.*.json", database), GLOB_NOSORT, NULL, &found) == 0;

	globfree(&found);
	return any;
}

static void
ask(const char *members)
{
	sidecar_request(psprintf("{%s,%s}", members, request_context(true)), NULL);
}

/* Call it before reading the catalog: what ended below it is then seen. */
static char *
horizon(void)
{
	return psprintf("\"horizon\":" UINT64_FORMAT, full_xid(GetTransactionSnapshot()->xmin));
}

List *
list_databases(bool only_connectable)
{
	Relation	catalog = table_open(DatabaseRelationId, AccessShareLock);
	Snapshot	snapshot = RegisterSnapshot(GetLatestSnapshot());
	TableScanDesc scan = table_beginscan(catalog, snapshot, 0, NULL);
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
	UnregisterSnapshot(snapshot);
	table_close(catalog, AccessShareLock);
	return oids;
}

void
review_databases(bool purge)
{
	StringInfoData members;
	ListCell   *cell;

	if (!is_in_ledger("*"))
		return;
	initStringInfo(&members);
	appendStringInfo(&members, "\"op\":\"review_databases\",\"purge\":%d,%s,\"databases\":", purge, horizon());
	foreach(cell, list_databases(false))
		appendStringInfo(&members, "%c%u", foreach_current_index(cell) ? ',' : '[', lfirst_oid(cell));
	appendStringInfoChar(&members, ']');
	ask(members.data);
}

/* After DROP EXTENSION. */
void
purge_whole_database(void)
{
	char	   *before = horizon();

	AcceptInvalidationMessages();
	if (is_in_ledger(oid_text(MyDatabaseId)) && !extension_is_ready())
		ask(psprintf("\"op\":\"purge_unknown_tables\",\"known\":[],%s", before));
}

static void
note_template(PlannedStmt *plan, const char *text, bool read_only, ProcessUtilityContext context,
			  ParamListInfo parameters, QueryEnvironment *environment, DestReceiver *receiver, QueryCompletion *completion)
{
	if (IsA(plan->utilityStmt, CreatedbStmt))
	{
		ListCell   *cell;

		strlcpy(template_name, "template1", NAMEDATALEN);
		foreach(cell, ((CreatedbStmt *) plan->utilityStmt)->options)
			if (strcmp(lfirst_node(DefElem, cell)->defname, "template") == 0 && lfirst_node(DefElem, cell)->arg)
				strlcpy(template_name, defGetString(lfirst(cell)), NAMEDATALEN);
	}
	(next_utility ? next_utility : standard_ProcessUtility)
		(plan, text, read_only, context, parameters, environment, receiver, completion);
}

/* When a database is created, its template is by now locked and empty of other sessions. */
static void
on_database(ObjectAccessType access, Oid class, Oid object, int part, void *argument)
{
	if (next_access)
		next_access(access, class, object, part, argument);
	if (access != OAT_POST_CREATE || class != DatabaseRelationId)
		return;

	char	   *template = oid_text(get_database_oid(template_name, true));

	if (is_in_ledger(template))
		ask(psprintf("\"op\":\"copy_database\",\"template\":%s,\"copy\":%u", template, object));
}

void
init_database_copies(void)
{
	char		host[256] = "";
	struct stat file = {0};

	gethostname(host, sizeof(host) - 1);
	stat("PG_VERSION", &file);

	char	   *where = psprintf("%s:%s", host, DataDir);

	place = hash_bytes_extended((unsigned char *) where, strlen(where), file.st_ino);
	next_utility = ProcessUtility_hook;
	ProcessUtility_hook = note_template;
	next_access = object_access_hook;
	object_access_hook = on_database;
}

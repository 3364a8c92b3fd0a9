/*
 * pg_upgrade creates every table again, empty, and then puts the old files under it, those of our
 * catalog included. So nothing else of this library acts meanwhile, and only the options are kept.
 */
#include "pglake.h"

#include "access/xact.h"
#include "catalog/namespace.h"
#include "catalog/pg_type.h"
#include "commands/defrem.h"
#include "executor/spi.h"
#include "utils/guc.h"

static ProcessUtility_hook_type next_utility;

static void
store_options(RangeVar *table, List *options)
{
	List	   *entries = NIL;
	ListCell   *cell;

	foreach(cell, options)
		entries = lappend(entries, psprintf("%s=%s", lfirst_node(DefElem, cell)->defname, defGetString(lfirst(cell))));
	CommandCounterIncrement();

	Datum		values[] = {array_of_strings(entries), ObjectIdGetDatum(RangeVarGetRelid(table, NoLock, false))};

	SPI_connect();
	SPI_execute_with_args("UPDATE pg_catalog.pg_class SET reloptions = $1 WHERE oid = $2",
						  2, (Oid[]) {TEXTARRAYOID, OIDOID}, values, NULL, false, 0);
	SPI_finish();
}

static void
process(PlannedStmt *plan, const char *text, bool read_only, ProcessUtilityContext context,
		ParamListInfo parameters, QueryEnvironment *environment, DestReceiver *receiver, QueryCompletion *completion)
{
	RangeVar   *table = NULL;
	List	   *options = NIL;

	plan = copyObject(plan);
	if (IsA(plan->utilityStmt, CreateStmt) && names_iceberg(((CreateStmt *) plan->utilityStmt)->accessMethod))
	{
		CreateStmt *create = (CreateStmt *) plan->utilityStmt;

		table = create->relation;
		options = create->options;
		create->options = NIL;
	}
	else if (IsA(plan->utilityStmt, CreateTableAsStmt))
	{
		IntoClause *into = ((CreateTableAsStmt *) plan->utilityStmt)->into;

		if (names_iceberg(into->accessMethod))
		{
			table = into->rel;
			options = into->options;
			into->options = NIL;
		}
	}
	(next_utility ? next_utility : standard_ProcessUtility)
		(plan, text, false, context, parameters, environment, receiver, completion);
	if (options)
		store_options(table, options);
}

void
init_pg_upgrade(void)
{
	/* For our views in pg_catalog. */
	SetConfigOption("allow_system_table_mods", "on", PGC_POSTMASTER, PGC_S_OVERRIDE);
	next_utility = ProcessUtility_hook;
	ProcessUtility_hook = process;
}

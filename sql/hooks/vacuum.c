/*
 * VACUUM. Postgres runs the statement first, with its checks. Then pglake/backend/vacuum.py
 * maintains the Iceberg tables, in steps that each get a transaction.
 */
#include "scheduler.h"

#include "access/xact.h"
#include "catalog/namespace.h"
#include "catalog/pg_inherits.h"
#include "commands/defrem.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "utils/lsyscache.h"
#include "utils/snapmgr.h"

/* Steps read the latest rows and may write, whatever the session's defaults are. */
static void
next_transaction(void)
{
	if (ActiveSnapshotSet())
		PopActiveSnapshot();
	CommitTransactionCommand();
	StartTransactionCommand();
	XactIsoLevel = XACT_READ_COMMITTED;
	XactReadOnly = false;
}

static bool
is_on(VacuumStmt *vacuum, const char *name)
{
	DefElem    *option = find_option(vacuum->options, name);

	return option && defGetBoolean(option);
}

static void
run_in_postgres(ProcessUtility_hook_type run, PlannedStmt *plan, const char *text, List *relations, bool may_be_full)
{
	MemoryContext outer = CurrentMemoryContext;
	PlannedStmt *copy = copyObject(plan);
	VacuumStmt *vacuum = (VacuumStmt *) copy->utilityStmt;
	DefElem    *option;

	while ((option = find_option(vacuum->options, "iceberg")) ||
		   (!may_be_full && (option = find_option(vacuum->options, "full"))))
		vacuum->options = list_delete_ptr(vacuum->options, option);
	vacuum->rels = relations;
	run(copy, text, false, PROCESS_UTILITY_TOPLEVEL, NULL, NULL, None_Receiver, NULL);
	MemoryContextSwitchTo(outer);
}

bool
run_vacuum(ProcessUtility_hook_type run, PlannedStmt *plan, const char *text, ProcessUtilityContext context)
{
	VacuumStmt *vacuum = (VacuumStmt *) plan->utilityStmt;
	bool		takes_all = vacuum->rels == NIL;
	bool		only_iceberg = is_on(vacuum, "iceberg");
	List	   *iceberg = NIL, *others = NIL, *relids = NIL, *manner = NIL;
	ListCell   *cell, *member;

	if (!vacuum->is_vacuumcmd || is_on(vacuum, "only_database_stats"))
		return false;
	foreach(cell, vacuum->rels)
	{
		RangeVar   *name = lfirst_node(VacuumRelation, cell)->relation;
		Oid			relid = RangeVarGetRelid(name, NoLock, true);
		bool		expands = name->inh && get_rel_relkind(relid) == RELKIND_PARTITIONED_TABLE;

		foreach(member, expands ? find_all_inheritors(relid, NoLock, NULL) : list_make1_oid(relid))
			if (is_iceberg_oid(lfirst_oid(member)))
				relids = lappend(relids, oid_text(lfirst_oid(member)));
		if (is_iceberg_oid(relid))
			iceberg = lappend(iceberg, lfirst(cell));
		else
			others = lappend(others, lfirst(cell));
	}
	if (!takes_all && !relids && !find_option(vacuum->options, "iceberg"))
		return false;
	PreventInTransactionBlock(context == PROCESS_UTILITY_TOPLEVEL, "VACUUM");
	PreventCommandDuringRecovery("VACUUM");

	foreach(cell, list_make3("full", "verbose", "skip_locked"))
		manner = lappend(manner, is_on(vacuum, lfirst(cell)) ? lfirst(cell) : "");
	relids = python_read("start_vacuum", list_concat(lappend(manner, takes_all ? "all" : ""), relids), NULL);
	foreach(cell, takes_all && only_iceberg ? relids : NIL)
		iceberg = lappend(iceberg, makeVacuumRelation(NULL, atooid(lfirst(cell)), NIL));
	if (others || (takes_all && !only_iceberg))
		run_in_postgres(run, plan, text, others, true);
	/* Postgres's FULL would only keep readers out. */
	if (iceberg)
		run_in_postgres(run, plan, text, iceberg, false);

	do
		next_transaction();
	while (python_write("continue_vacuum", NIL));
	if (takes_all && superuser())
		review_databases(true);
	return true;
}

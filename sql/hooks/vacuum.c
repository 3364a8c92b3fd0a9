/* VACUUM. Postgres runs the statement first, with its checks; then Iceberg tables are maintained. */
#include "vacuum.h"

#include "access/xact.h"
#include "catalog/namespace.h"
#include "catalog/pg_inherits.h"
#include "commands/defrem.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

/* Steps read the latest rows and may write, whatever the session's defaults are. */
void
next_transaction(void)
{
	MemoryContext outer = CurrentMemoryContext;

	if (ActiveSnapshotSet())
		PopActiveSnapshot();
	CommitTransactionCommand();
	StartTransactionCommand();
	XactIsoLevel = XACT_READ_COMMITTED;
	XactReadOnly = false;
	MemoryContextSwitchTo(outer);
}

void
vacuum_table(const char *relid, List *manner)
{
	MemoryContext outer = CurrentMemoryContext;
	bool		more = true;

	python_write("start_vacuum", lcons(pstrdup(relid), list_copy(manner)));
	while (more)
	{
		CHECK_FOR_INTERRUPTS();
		MemoryContextSwitchTo(CurTransactionContext);
		more = python_write("continue_vacuum", NIL) != NIL;
		MemoryContextSwitchTo(outer);
		next_transaction();
	}
}

static bool
has_option(List *options, const char *name)
{
	ListCell   *cell;
	bool		on = false;

	foreach(cell, options)
		if (strcmp(lfirst_node(DefElem, cell)->defname, name) == 0)
			on = defGetBoolean(lfirst(cell));
	return on;
}

static List *
without_option(List *options, const char *name)
{
	ListCell   *cell;
	List	   *others = NIL;

	foreach(cell, options)
		if (strcmp(lfirst_node(DefElem, cell)->defname, name) != 0)
			others = lappend(others, lfirst(cell));
	return others;
}

static void
run_in_postgres(PlannedStmt *statement, const char *text, List *options, List *relations)
{
	MemoryContext outer = CurrentMemoryContext;
	PlannedStmt *copy = copyObject(statement);

	((VacuumStmt *) copy->utilityStmt)->options = options;
	((VacuumStmt *) copy->utilityStmt)->rels = relations;
	standard_ProcessUtility(copy, text, false, PROCESS_UTILITY_TOPLEVEL, NULL, NULL, None_Receiver, NULL);
	MemoryContextSwitchTo(outer);
}

static List *
add_iceberg_tables(List *relids, Oid relid, bool with_partitions)
{
	bool		expand = with_partitions && get_rel_relkind(relid) == RELKIND_PARTITIONED_TABLE;
	List	   *family = expand ? find_all_inheritors(relid, NoLock, NULL) : list_make1_oid(relid);
	ListCell   *cell;

	foreach(cell, family)
		if (is_iceberg_oid(lfirst_oid(cell)))
			relids = lappend(relids, oid_text(lfirst_oid(cell)));
	return relids;
}

bool
run_vacuum(PlannedStmt *statement, const char *text, ProcessUtilityContext context)
{
	VacuumStmt *vacuum = (VacuumStmt *) statement->utilityStmt;
	List	   *options = without_option(vacuum->options, "iceberg");
	bool		only_iceberg = has_option(vacuum->options, "iceberg");
	List	   *iceberg = NIL, *others = NIL, *relids = NIL, *manner = NIL;
	ListCell   *cell;

	if (!vacuum->is_vacuumcmd || has_option(options, "only_database_stats"))
		return false;
	PreventInTransactionBlock(context == PROCESS_UTILITY_TOPLEVEL, "VACUUM");
	PreventCommandDuringRecovery("VACUUM");
	foreach(cell, vacuum->rels)
	{
		RangeVar   *name = lfirst_node(VacuumRelation, cell)->relation;
		Oid			relid = RangeVarGetRelid(name, NoLock, true);

		relids = add_iceberg_tables(relids, relid, name->inh);
		if (is_iceberg_oid(relid))
			iceberg = lappend(iceberg, lfirst(cell));
		else
			others = lappend(others, lfirst(cell));
	}
	if (relids || !vacuum->rels)
		relids = python_read("tables_to_vacuum", relids, NULL);
	foreach(cell, only_iceberg && !vacuum->rels ? relids : NIL)
		iceberg = lappend(iceberg, makeVacuumRelation(NULL, atooid(lfirst(cell)), NIL));

	if (others || (!vacuum->rels && !only_iceberg))
		run_in_postgres(statement, text, options, others);
	/* Postgres's FULL would only keep readers out. */
	if (iceberg)
		run_in_postgres(statement, text, without_option(options, "full"), iceberg);

	foreach(cell, list_make3("full", "verbose", "skip_locked"))
		if (has_option(options, lfirst(cell)))
			manner = lappend(manner, lfirst(cell));
	next_transaction();
	foreach(cell, relids)
		vacuum_table(lfirst(cell), manner);
	if (!vacuum->rels)
		vacuum_table(oid_text(InvalidOid), manner);
	if (!vacuum->rels && superuser())
		review_databases(true);
	return true;
}

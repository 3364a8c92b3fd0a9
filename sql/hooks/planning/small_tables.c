/*
 * A statement that reads only small tables is not split: Postgres is done with their rows before
 * DuckDB has planned a query. The tables may grow at any time, so its plan serves for one run.
 */
#include "planning/planning.h"

#include "commands/defrem.h"
#include "parser/parsetree.h"
#include "tcop/pquery.h"
#include "utils/inval.h"
#include "utils/syscache.h"

/* Such a plan depends on a function with this hash, which "changes" when the plan starts. */
#define ONE_RUN 0x70676C6B

/* Users ask it what DuckDB can run, and try that on tables of a few rows. */
static bool
is_explain_without_analyze(void)
{
	Node	   *statement = ActivePortal && ActivePortal->stmts ?
		linitial_node(PlannedStmt, ActivePortal->stmts)->utilityStmt : NULL;

	if (!statement || !IsA(statement, ExplainStmt))
		return false;

	DefElem    *analyze = find_option(((ExplainStmt *) statement)->options, "analyze");

	return !analyze || !defGetBoolean(analyze);
}

/* Its rows may become a direct write, and a join of small tables can make very many. */
static bool
fills_iceberg_table(Query *query)
{
	return (running_statement && running_statement->fills_table) ||
		(query->commandType == CMD_INSERT && is_iceberg_oid(rt_fetch(query->resultRelation, query->rtable)->relid));
}

TableSizes
weigh_tables(Query *query, List *tables)
{
	int			most_rows = number_setting("pglake.small_table_rows");
	List	   *arguments = list_make1(psprintf("%d", most_rows));
	bool		is_changed = false;
	ListCell   *cell;

	if (most_rows == 0 || fills_iceberg_table(query))
		return NOT_SMALL;
	foreach(cell, all_entries(query, RTE_RELATION))
		if (is_time_travel(lfirst(cell)))
			return NOT_SMALL;
	foreach(cell, tables)
	{
		is_changed = is_changed || has_changes(current_pending(lfirst_oid(cell))) ||
			has_buffered_changes(lfirst_oid(cell), SnapshotSelf);
		arguments = lappend(arguments, oid_text(lfirst_oid(cell)));
	}
	if (!python_read("are_small", arguments, NULL))
		return NOT_SMALL;
	return is_changed || is_explain_without_analyze() ? SMALL_LATER : SMALL;
}

void
keep_for_one_run(PlannedStmt *statement)
{
	PlanInvalItem *item = makeNode(PlanInvalItem);

	item->cacheId = PROCOID;
	item->hashValue = ONE_RUN;
	statement->invalItems = lcons(item, statement->invalItems);
}

/* It is not freed while it runs. */
void
expire_plan_of_one_run(PlannedStmt *statement)
{
	ListCell   *cell;

	foreach(cell, statement->invalItems)
		if (lfirst_node(PlanInvalItem, cell)->hashValue == ONE_RUN)
			CallSyscacheCallbacks(PROCOID, ONE_RUN);
}

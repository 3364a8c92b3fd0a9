/* The planner hook. A statement that reads no Iceberg table is only looked through once. */
#include "planner.h"

#include "catalog/pg_inherits.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/planner.h"

List	   *planning_reasons;

static planner_hook_type next_planner;

/* Functions and parents may turn out to stand for such tables. */
static bool
may_be_lake_table(RangeTblEntry *entry)
{
	return entry->rtekind == RTE_FUNCTION ||
		(entry->rtekind == RTE_RELATION &&
		 (is_read_by_sidecar(entry->relid) || (entry->inh && has_subclass(entry->relid))));
}

static bool
look_through(Node *node, bool *may_read_lake)
{
	ListCell   *cell;

	if (node == NULL)
		return false;
	if (IsA(node, FuncExpr))
		redirect_size_call((FuncExpr *) node);
	if (!IsA(node, Query))
		return expression_tree_walker(node, look_through, may_read_lake);
	foreach(cell, ((Query *) node)->rtable)
		*may_read_lake |= may_be_lake_table(lfirst(cell));
	return query_tree_walker((Query *) node, look_through, may_read_lake, QTW_IGNORE_JOINALIASES);
}

List *
iceberg_tables_read(void *tree)
{
	List	   *tables = NIL;
	ListCell   *level,
			   *cell;

	foreach(level, all_queries(tree))
	{
		Query	   *part = lfirst(level);

		foreach(cell, part->rtable)
		{
			RangeTblEntry *entry = lfirst(cell);

			if (entry->rtekind == RTE_RELATION && is_read_by_sidecar(entry->relid) &&
				foreach_current_index(cell) + 1 != part->resultRelation)
				tables = list_append_unique_oid(tables, entry->relid);
		}
	}
	return tables;
}

static PlannedStmt *
plan_with(List *reasons, Query *query, const char *text, int options, ParamListInfo parameters)
{
	List	   *outer = planning_reasons;
	PlannedStmt *volatile statement = NULL;

	planning_reasons = reasons;
	PG_TRY();
	{
		statement = next_planner(query, text, options, parameters);
	}
	PG_FINALLY();
	{
		planning_reasons = outer;
	}
	PG_END_TRY();
	return statement;
}

static PlannedStmt *
plan_statement(Query *query, const char *text, int options, ParamListInfo parameters)
{
	bool		may_read_lake = false;

	look_through((Node *) query, &may_read_lake);
	if (!may_read_lake)
		return next_planner(query, text, options, parameters);

	bool		travels = expand_time_travel(query);
	List	   *families = iceberg_families(query);
	List	   *originals = list_make2(query, families);
	List	   *tables = iceberg_tables_read(originals);
	List	   *reasons = NIL;
	Query	   *split = tables && is_enabled("pg_lake_table.enable_full_query_pushdown") ?
		split_query(query, families, tables, &reasons) : NULL;

	/* It would get no workers: see parallel.c. */
	if (tables)
		options &= ~CURSOR_OPT_PARALLEL_OK;

	PlannedStmt *statement = plan_with(reasons, split ? split : query, text, options, parameters);

	if (split)
		guard_fragments(statement, originals);
	/* The plan cache has not seen the row security policies that time travel brought in. */
	statement->dependsOnRole |= travels;
	return statement;
}

/* Plan a part of a statement. Unless `split`, the sidecar only scans for it. */
PlannedStmt *
plan_in_postgres(Query *query, ParamListInfo parameters, bool split)
{
	query = copyObject(query);
	query->querySource = QSRC_ORIGINAL;
	return split ? plan_statement(query, "", 0, parameters) : plan_with(NIL, query, "", 0, parameters);
}

void
init_planner(void)
{
	next_planner = planner_hook ? planner_hook : standard_planner;
	planner_hook = plan_statement;
	RegisterCustomScanMethods(&table_scan_methods);
	RegisterCustomScanMethods(&fragment_scan_methods);
	init_scan_paths();
	init_join_keys();
	init_direct_writes();
	init_parallel();
}

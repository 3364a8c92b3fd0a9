/* The planner hook. A statement that reads no Iceberg table only has its range tables looked at. */
#include "planner.h"

#include "catalog/pg_inherits.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/planner.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"

/* What the scans of the statement being planned need to know, and what they tell it. */
typedef struct Planning
{
	List	   *reasons;
	bool		scans_iceberg;
} Planning;

static Planning *planning;
static planner_hook_type next_planner;

static bool
collect_queries(Node *node, List **queries)
{
	if (node == NULL)
		return false;
	if (!IsA(node, Query))
		return expression_tree_walker(node, collect_queries, queries);
	*queries = lappend(*queries, node);
	return query_tree_walker((Query *) node, collect_queries, queries, QTW_IGNORE_JOINALIASES);
}

/* The queries in a node or list, parents first. */
List *
all_queries(void *tree)
{
	List	   *queries = NIL;

	collect_queries(tree, &queries);
	return queries;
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

/* Whether planning may bring in tables that the query does not name. */
static bool
may_hide_tables(List *queries)
{
	ListCell   *level,
			   *cell;

	foreach(level, queries)
		foreach(cell, ((Query *) lfirst(level))->rtable)
	{
		RangeTblEntry *entry = lfirst(cell);

		if (entry->rtekind == RTE_FUNCTION ||
			(entry->rtekind == RTE_RELATION && entry->inh && has_subclass(entry->relid)))
			return true;
	}
	return false;
}

/* Returns the reasons that EXPLAIN shows with the scan. */
List *
note_iceberg_scan(void)
{
	if (planning == NULL)
		return NIL;
	planning->scans_iceberg = true;
	return planning->reasons;
}

static PlannedStmt *
plan_with(Planning *state, Query *query, const char *text, int options, ParamListInfo parameters)
{
	Planning   *outer = planning;
	PlannedStmt *volatile statement = NULL;

	planning = state;
	PG_TRY();
	{
		statement = next_planner(query, text, options, parameters);
	}
	PG_FINALLY();
	{
		planning = outer;
	}
	PG_END_TRY();
	return statement;
}

/* Python cannot read the catalog in parallel mode, and the sidecar has threads of its own. */
static PlannedStmt *
plan_statement(Query *query, const char *text, int options, ParamListInfo parameters)
{
	Planning	state = {0};
	int			serial = options & ~CURSOR_OPT_PARALLEL_OK;
	bool		hides_tables = may_hide_tables(all_queries(query));
	bool		may_query = options != serial && calls_querying_function((Node *) query, NULL);
	bool		travels = false;
	PlannedStmt *statement;

	if (may_query && has_lake_tables())
		options = serial;
	if (hides_tables)
		expand_time_travel(query, &travels);

	List	   *families = hides_tables ? iceberg_families(all_queries(query)) : NIL;
	List	   *tables = iceberg_tables_read(list_make2(query, families));

	if (tables == NIL)
	{
		Query	   *spare = hides_tables && options != serial ? copyObject(query) : NULL;

		statement = plan_with(&state, query, text, options, parameters);
		if (spare && state.scans_iceberg && statement->parallelModeNeeded)
			statement = plan_with(&state, spare, text, serial, parameters);
		if (may_query && statement->parallelModeNeeded)
			replan_with_first_lake_table(statement);
		return statement;
	}

	Query	   *split = is_enabled("pg_lake_table.enable_full_query_pushdown") ?
		split_query(query, families, tables, &state.reasons) : NULL;

	statement = plan_with(&state, split ? split : query, text, serial, parameters);
	if (split)
		guard_fragments(statement, list_make2(query, families));
	/* The plan cache has not seen the row security policies that time travel brought in. */
	statement->dependsOnRole |= travels;
	return statement;
}

/* Plan a part of a statement. Unless `split`, the sidecar only scans for it. */
PlannedStmt *
plan_in_postgres(Query *query, ParamListInfo parameters, bool split)
{
	Planning	state = {0};

	query = copyObject(query);
	query->querySource = QSRC_ORIGINAL;
	return split ? plan_statement(query, "", 0, parameters) :
		plan_with(&state, query, "", 0, parameters);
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
}

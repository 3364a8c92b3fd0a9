/* The planner hook. A statement that reads no Iceberg table is only looked through once. */
#include "planning/planning.h"

#include "catalog/pg_inherits.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "parser/parsetree.h"

List	   *planning_reasons;
bool		is_planning_cursor;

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

/* As pg_dump's query of an attached table is, which must work while the table's catalog is down. */
static bool
is_where_false(Query *query)
{
	Node	   *condition = query->jointree ? query->jointree->quals : NULL;

	return condition && IsA(condition, Const) && !DatumGetBool(((Const *) condition)->constvalue);
}

/* A cursor over one table's rows, whose scan WHERE CURRENT OF may ask for its row. */
static bool
is_updatable_cursor(Query *query, int options)
{
	List	   *sources = query->jointree ? query->jointree->fromlist : NIL;

	return (options & CURSOR_OPT_FAST_PLAN) && list_length(sources) == 1 && IsA(linitial(sources), RangeTblRef) &&
		rt_fetch(((RangeTblRef *) linitial(sources))->rtindex, query->rtable)->relkind != RELKIND_FOREIGN_TABLE &&
		rt_fetch(((RangeTblRef *) linitial(sources))->rtindex, query->rtable)->rtekind == RTE_RELATION &&
		!(query->hasAggs || query->groupClause || query->distinctClause || query->hasWindowFuncs || query->sortClause);
}

static bool
has_table_being_altered(List *tables)
{
	ListCell   *cell;

	foreach(cell, tables)
		if (has_altered_columns(lfirst_oid(cell)))
			return true;
	return false;
}

static PlannedStmt *
plan_with(planner_hook_type next, List *reasons, Query *query, const char *text, int options, ParamListInfo parameters)
{
	List	   *outer = planning_reasons;
	bool		outer_is_cursor = is_planning_cursor;
	PlannedStmt *volatile statement = NULL;

	planning_reasons = reasons;
	is_planning_cursor = (options & CURSOR_OPT_FAST_PLAN) && !query->hasAggs;
	PG_TRY();
	{
		statement = next(query, text, options, parameters);
	}
	PG_FINALLY();
	{
		planning_reasons = outer;
		is_planning_cursor = outer_is_cursor;
	}
	PG_END_TRY();
	return statement;
}

/* NULL unless indexes make the statement quicker than splitting it would. Other extensions' hooks get it once. */
static PlannedStmt *
plan_as_lookup(planner_hook_type next, Query *query, const char *text, int options, ParamListInfo parameters)
{
	uint64		scans_before = planned_scans;
	bool		is_last = next == standard_planner;

	options &= ~CURSOR_OPT_PARALLEL_OK;

	PlannedStmt *trial = is_last ? plan_with(next, NIL, copyObject(query), text, options, parameters) :
		plan_in_postgres(query, parameters, false);

	if (!is_quick_lookup(trial, scans_before))
		return NULL;
	return is_last ? trial : plan_with(next, NIL, query, text, options, parameters);
}

PlannedStmt *
plan_statement(planner_hook_type next, Query *query, const char *text, int options, ParamListInfo parameters)
{
	bool		may_read_lake = false;

	if (options & CURSOR_OPT_NO_SPLIT)
		return plan_with(next, NIL, query, text, options & ~CURSOR_OPT_NO_SPLIT, parameters);
	look_through((Node *) query, &may_read_lake);
	if (!may_read_lake)
		return next(query, text, options, parameters);

	bool		travels = expand_time_travel(query);
	PlannerGlobal *inlined = makeNode(PlannerGlobal);
	Query	   *expanded = inline_table_functions(query, inlined);
	List	   *families = iceberg_families(expanded);
	List	   *tables = iceberg_tables_read(list_make2(expanded, families));
	bool		may_split = tables && !is_where_false(query) && is_enabled("pg_lake_table.enable_full_query_pushdown") &&
		!is_updatable_cursor(query, options) && !has_table_being_altered(tables);
	PlannedStmt *lookup = may_split && !travels && may_be_lookup(expanded, tables) ?
		plan_as_lookup(next, query, text, options, parameters) : NULL;

	if (lookup)
		return lookup;

	TableSizes	sizes = may_split ? weigh_tables(expanded, tables) : NOT_SMALL;
	List	   *reasons = sizes == SMALL ? list_make1(makeString("small tables")) : NIL;
	Query	   *split = NULL;

	if (may_split && sizes != SMALL)
	{
		expanded = inline_scalar_functions(expanded, inlined);
		split = split_query(expanded, families, tables, &reasons);
	}

	if (tables && !may_plan_for_workers(query, split))
		options &= ~CURSOR_OPT_PARALLEL_OK;

	PlannedStmt *statement = plan_with(next, reasons, split ? split : query, text, options, parameters);

	if (split)
	{
		guard_fragments(statement, list_make2(expanded, families));
		depend_on_inlined(statement, inlined);
	}
	if (sizes != NOT_SMALL)
		keep_for_one_run(statement);
	/* The plan cache has not seen the row security policies that time travel brought in. */
	statement->dependsOnRole |= travels;
	return statement;
}

void
init_planner(void)
{
	RegisterCustomScanMethods(&table_scan_methods);
	RegisterCustomScanMethods(&fragment_scan_methods);
	init_join_keys();
}

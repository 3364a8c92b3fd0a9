/*
 * Postgres's size functions look at files in the data directory and ask no access method, so a
 * call of one is redirected, when it is planned, to a twin that knows Iceberg tables as well.
 */
#include "table.h"

#include "catalog/pg_type.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/planner.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"

static planner_hook_type next_planner;

void
table_size(Oid relid, double *rows, int64 *bytes)
{
	List	   *reply = python_read("size", list_make1(oid_text(relid)), NULL);

	*rows = strtod(linitial(reply), NULL);
	*bytes = strtoi64(lsecond(reply), NULL, 10);
}

static Datum
size_or(FunctionCallInfo fcinfo, PGFunction builtin)
{
	double		rows;
	int64		bytes;

	if (!is_iceberg_oid(PG_GETARG_OID(0)))
		return builtin(fcinfo);
	table_size(PG_GETARG_OID(0), &rows, &bytes);
	PG_RETURN_INT64(bytes);
}

PG_FUNCTION_INFO_V1(lake_table_size);
Datum
lake_table_size(PG_FUNCTION_ARGS)
{
	return size_or(fcinfo, pg_table_size);
}

PG_FUNCTION_INFO_V1(lake_total_relation_size);
Datum
lake_total_relation_size(PG_FUNCTION_ARGS)
{
	return size_or(fcinfo, pg_total_relation_size);
}

static Datum
main_fork_size(PG_FUNCTION_ARGS)
{
	LOCAL_FCINFO(call, 2);
	InitFunctionCallInfoData(*call, NULL, 2, InvalidOid, NULL, NULL);
	call->args[0] = fcinfo->args[0];
	call->args[1] = (NullableDatum) {CStringGetTextDatum("main")};

	Datum		size = pg_relation_size(call);

	fcinfo->isnull = call->isnull;
	return size;
}

PG_FUNCTION_INFO_V1(lake_relation_size);
Datum
lake_relation_size(PG_FUNCTION_ARGS)
{
	return size_or(fcinfo, main_fork_size);
}

static bool
redirect(Node *node, void *unused)
{
	if (!node)
		return false;
	if (IsA(node, Query))
		return query_tree_walker((Query *) node, redirect, NULL, 0);
	if (IsA(node, FuncExpr))
	{
		FuncExpr   *call = (FuncExpr *) node;

		if (call->funcid == F_PG_TABLE_SIZE || call->funcid == F_PG_TOTAL_RELATION_SIZE ||
			call->funcid == F_PG_RELATION_SIZE_REGCLASS)
		{
			Oid			twin = extension_function(get_func_name(call->funcid), 1, (Oid[]) {REGCLASSOID});

			call->funcid = OidIsValid(twin) ? twin : call->funcid;
		}
	}
	return expression_tree_walker(node, redirect, NULL);
}

static PlannedStmt *
plan(Query *query, const char *text, int options, ParamListInfo parameters)
{
	redirect((Node *) query, NULL);
	if (running_statement && running_statement->fills_table)
		options &= ~CURSOR_OPT_PARALLEL_OK;
	return (next_planner ? next_planner : standard_planner) (query, text, options, parameters);
}

void
init_sizes(void)
{
	next_planner = planner_hook;
	planner_hook = plan;
}

/*
 * `FROM lake_iceberg.at(NULL::t, version)` is planned as `FROM (SELECT * FROM t)`, with t's
 * privileges and row security. The version travels as the second argument of a TABLESAMPLE
 * clause, which Postgres carries along with a table and which no SQL can give two.
 */
#include "planner.h"

#include "access/table.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "parser/parse_relation.h"
#include "rewrite/rewriteHandler.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"

bool
is_time_travel(RangeTblEntry *entry)
{
	return entry->tablesample && entry->tablesample->tsmhandler == F_BERNOULLI &&
		list_length(entry->tablesample->args) == 2;
}

/* Where this finds none, the function's body runs, and calls it again in the simple form. */
static FuncExpr *
simple_call(RangeTblEntry *entry)
{
	if (entry->rtekind != RTE_FUNCTION || entry->funcordinality || list_length(entry->functions) != 1)
		return NULL;

	FuncExpr   *call = (FuncExpr *) ((RangeTblFunction *) linitial(entry->functions))->funcexpr;

	if (!IsA(call, FuncExpr) || list_length(call->args) != 2 || !call->funcretset ||
		strcmp(get_func_name(call->funcid), "at") != 0 ||
		strcmp(get_namespace_name(get_func_namespace(call->funcid)), "lake_iceberg") != 0)
		return NULL;
	return is_parameter(lsecond(call->args)) ? call : NULL;
}

static Query *
select_version(Oid type, Node *version)
{
	Oid			relid = get_typ_typrelid(type);

	if (!OidIsValid(relid) || !is_iceberg_oid(relid))
		ereport(ERROR, errcode(ERRCODE_WRONG_OBJECT_TYPE),
				errmsg("%s is not an Iceberg table", format_type_be(type)),
				errhint("Write lake_iceberg.at(NULL::table_name, version)."));

	ParseState *parser = make_parsestate(NULL);
	Relation	table = table_open(relid, AccessShareLock);
	ParseNamespaceItem *item = addRangeTableEntryForRelation(parser, table, AccessShareLock, NULL, false, true);
	TableSampleClause *carrier = makeNode(TableSampleClause);
	RangeTblRef *reference = makeNode(RangeTblRef);
	Query	   *query = makeNode(Query);
	List	   *columns;
	ListCell   *cell;

	carrier->tsmhandler = F_BERNOULLI;
	carrier->args = list_make2(makeConst(FLOAT4OID, -1, InvalidOid, sizeof(float4), Float4GetDatum(100), false, true),
							   version);
	item->p_rte->tablesample = carrier;
	reference->rtindex = 1;
#if PG_VERSION_NUM >= 180000
	expandRTE(item->p_rte, 1, 0, VAR_RETURNING_DEFAULT, -1, true, NULL, &columns);
#else
	expandRTE(item->p_rte, 1, 0, -1, true, NULL, &columns);
#endif
	foreach(cell, columns)
	{
		query->targetList = lappend(query->targetList,
									makeTargetEntry(lfirst(cell), foreach_current_index(cell) + 1, NULL, false));
		if (IsA(lfirst(cell), Var))
			markVarForSelectPriv(parser, lfirst(cell));
	}
	query->commandType = CMD_SELECT;
	query->canSetTag = true;
	query->rtable = parser->p_rtable;
#if PG_VERSION_NUM >= 160000
	query->rteperminfos = parser->p_rteperminfos;
#endif
	query->jointree = makeFromExpr(list_make1(reference), NULL);
	table_close(table, NoLock);
	return linitial(QueryRewrite(query));
}

void
expand_time_travel(Query *query, bool *found)
{
	ListCell   *level,
			   *cell;

	foreach(level, all_queries(query))
		foreach(cell, ((Query *) lfirst(level))->rtable)
	{
		RangeTblEntry *entry = lfirst(cell);
		FuncExpr   *call = simple_call(entry);

		if (call == NULL)
			continue;
		entry->subquery = select_version(exprType(linitial(call->args)), lsecond(call->args));
		entry->rtekind = RTE_SUBQUERY;
		entry->functions = NIL;
		*found = true;
	}
}

/*
 * `FROM lake_iceberg.at(NULL::t, version)` is planned as `FROM (SELECT * FROM t)`, with t's
 * privileges and row security. The version travels as the second argument of a TABLESAMPLE
 * clause, which Postgres carries along with a table and which no SQL can give two.
 */
#include "planner.h"

#include "access/table.h"
#include "catalog/pg_type.h"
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

/* Of the changes between two snapshots: an array of both, and 0 for inserted or 1 for deleted rows. */
static Node *
changes_version(FuncExpr *call, int64 side)
{
	ArrayExpr  *array = makeNode(ArrayExpr);

	array->array_typeid = INT8ARRAYOID;
	array->element_typeid = INT8OID;
	array->elements = list_make3(lsecond(call->args), lthird(call->args),
								 makeConst(INT8OID, -1, InvalidOid, sizeof(int64), Int64GetDatum(side), false, FLOAT8PASSBYVAL));
	array->location = -1;
	return (Node *) array;
}

static FuncExpr *
only_call(RangeTblEntry *entry)
{
	if (entry->rtekind != RTE_FUNCTION || entry->funcordinality || list_length(entry->functions) != 1)
		return NULL;

	FuncExpr   *call = (FuncExpr *) ((RangeTblFunction *) linitial(entry->functions))->funcexpr;

	return IsA(call, FuncExpr) && call->funcretset ? call : NULL;
}

/* Where this finds none, the function's body runs, and calls it again in the simple form. */
static Node *
version_in(FuncExpr *call)
{
	char	   *name = get_func_name(call->funcid);
	Node	   *version = NULL;
	ListCell   *cell;

	if (strcmp(get_namespace_name(get_func_namespace(call->funcid)), "lake_iceberg") != 0)
		return NULL;
	foreach(cell, call->args)
		if (IsA(lfirst(cell), NamedArgExpr))
			return NULL;
	if (strcmp(name, "at") == 0)
		version = lsecond(call->args);
	else if (strcmp(name, "inserted_rows") == 0 || strcmp(name, "deleted_rows") == 0)
		version = changes_version(call, strcmp(name, "deleted_rows") == 0);
	return version && is_parameter(version) ? version : NULL;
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
		FuncExpr   *call = only_call(entry);
		Node	   *version = call ? version_in(call) : NULL;

		if (version == NULL)
			continue;
		entry->subquery = select_version(exprType(linitial(call->args)), version);
		entry->rtekind = RTE_SUBQUERY;
		entry->functions = NIL;
		*found = true;
	}
}

/*
 * `FROM lake_iceberg.at(NULL::t, version)` is planned as `FROM (SELECT * FROM t)`, with t's
 * privileges and row security. The version travels as the second argument of a TABLESAMPLE
 * clause, which Postgres carries along with a table and which no SQL can give two.
 */
#include "query/query.h"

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

/* Of the changes between two snapshots: an array of both, and of which part of change_feed.py's _Difference. */
static Node *
changes_version(FuncExpr *call, Node *part)
{
	ArrayExpr  *array = makeNode(ArrayExpr);

	array->array_typeid = INT8ARRAYOID;
	array->element_typeid = INT8OID;
	array->elements = list_make3(lsecond(call->args), lthird(call->args), part);
	array->location = -1;
	return (Node *) array;
}

static FuncExpr *
only_call(RangeTblEntry *entry)
{
	if (entry->funcordinality || list_length(entry->functions) != 1)
		return NULL;

	FuncExpr   *call = (FuncExpr *) ((RangeTblFunction *) linitial(entry->functions))->funcexpr;

	return IsA(call, FuncExpr) && call->funcretset ? call : NULL;
}

/* Where this finds none, the function's body runs, and calls it again in the simple form. */
static Node *
version_in(FuncExpr *call)
{
	char	   *name = get_func_name(call->funcid);
	char	   *schema = get_namespace_name(get_func_namespace(call->funcid));
	Node	   *version = NULL;
	ListCell   *cell;

	if (strcmp(schema, strcmp(name, "changed_rows") == 0 ? "pglake_internal" : "lake_iceberg") != 0 ||
		!extension_is_ready())
		return NULL;
	foreach(cell, call->args)
		if (IsA(lfirst(cell), NamedArgExpr))
			return NULL;
	if (list_length(call->args) == 2 && strcmp(name, "at") == 0)
		version = lsecond(call->args);
	else if (list_length(call->args) == 3 && (strcmp(name, "inserted_rows") == 0 || strcmp(name, "deleted_rows") == 0))
		version = changes_version(call, (Node *) makeConst(INT8OID, -1, InvalidOid, sizeof(int64),
														   Int64GetDatum(strcmp(name, "deleted_rows") == 0),
														   false, FLOAT8PASSBYVAL));
	else if (list_length(call->args) == 4 && strcmp(name, "changed_rows") == 0)
		version = changes_version(call, lfourth(call->args));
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
	List	   *columns = NIL;

	carrier->tsmhandler = F_BERNOULLI;
	carrier->args = list_make2(makeConst(FLOAT4OID, -1, InvalidOid, sizeof(float4), Float4GetDatum(100), false, true),
							   version);
	item->p_rte->tablesample = carrier;
	for (int i = 0; i < table->rd_att->natts; i++)
		if (TupleDescAttr(table->rd_att, i)->attisdropped)
			columns = lappend(columns, makeNullConst(INT4OID, -1, InvalidOid));
		else
		{
			columns = lappend(columns, column_of(TupleDescAttr(table->rd_att, i), 1));
			markVarForSelectPriv(parser, llast(columns));
		}

	Query	   *query = select_from(item->p_rte, columns);

	query->rteperminfos = parser->p_rteperminfos;
	table_close(table, NoLock);
	return linitial(QueryRewrite(query));
}

/* Whether there was any. */
bool
expand_time_travel(Query *query)
{
	bool		found = false;
	ListCell   *cell;

	foreach(cell, all_entries(query, RTE_FUNCTION))
	{
		RangeTblEntry *entry = lfirst(cell);
		FuncExpr   *call = only_call(entry);
		Node	   *version = call ? version_in(call) : NULL;

		if (version == NULL)
			continue;
		entry->subquery = select_version(exprType(linitial(call->args)), version);
		entry->rtekind = RTE_SUBQUERY;
		entry->functions = NIL;
		found = true;
	}
	return found;
}

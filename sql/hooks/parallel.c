/*
 * Python cannot read the catalog in parallel mode. So a statement gets no workers if one of its
 * functions might read a table through the sidecar.
 */
#include "files.h"

#include "access/genam.h"
#include "access/table.h"
#include "access/transam.h"
#include "catalog/pg_am.h"
#include "catalog/pg_depend.h"
#include "catalog/pg_foreign_server.h"
#include "catalog/pg_language.h"
#include "catalog/pg_proc.h"
#include "nodes/nodeFuncs.h"
#include "utils/fmgroids.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

/* Plans that count on there being no such table depend on this catalog, which stands for them all. */
#define ANY_LAKE_TABLE AccessMethodRelationId

/* Whether a function that its owner allows in parallel mode could run a query. */
static bool
may_run_queries(Oid function, void *unused)
{
	if (function < FirstNormalObjectId || func_parallel(function) == PROPARALLEL_UNSAFE ||
		func_volatile(function) == PROVOLATILE_IMMUTABLE)
		return false;

	Oid			language = GetSysCacheOid1(PROCOID, Anum_pg_proc_prolang, ObjectIdGetDatum(function));

	return language != INTERNALlanguageId && language != ClanguageId;
}

bool
calls_querying_function(Node *node, void *unused)
{
	if (node == NULL)
		return false;
	if (IsA(node, Query))
		return query_tree_walker((Query *) node, calls_querying_function, NULL, 0);
	return check_functions_in_node(node, may_run_queries, NULL) ||
		expression_tree_walker(node, calls_querying_function, NULL);
}

/* Whether a table depends on an object of this catalog that is one of ours. */
static bool
has_table_using(Oid catalog, bool (*is_ours) (Oid))
{
	Relation	dependencies = table_open(DependRelationId, AccessShareLock);
	ScanKeyData key;
	HeapTuple	tuple;
	bool		found = false;

	ScanKeyInit(&key, Anum_pg_depend_refclassid, BTEqualStrategyNumber, F_OIDEQ, ObjectIdGetDatum(catalog));

	SysScanDesc scan = systable_beginscan(dependencies, DependReferenceIndexId, true, NULL, 1, &key);

	while (!found && (tuple = systable_getnext(scan)))
	{
		Form_pg_depend row = (Form_pg_depend) GETSTRUCT(tuple);

		found = row->classid == RelationRelationId && is_ours(row->refobjid);
	}
	systable_endscan(scan);
	table_close(dependencies, AccessShareLock);
	return found;
}

/* Whether the database has an Iceberg table or a foreign table over files. */
bool
has_lake_tables(void)
{
	static uint64 known_in;
	static bool found;
	uint64		generation = schema_generation;

	if (known_in != generation)
		found = extension_is_ready() && (has_table_using(AccessMethodRelationId, is_iceberg_method) ||
										 has_table_using(ForeignServerRelationId, is_file_server));
	known_in = generation;
	return found;
}

void
replan_with_first_lake_table(PlannedStmt *statement)
{
	statement->relationOids = lappend_oid(statement->relationOids, ANY_LAKE_TABLE);
}

void
announce_lake_table(void)
{
	CacheInvalidateRelcacheByRelid(ANY_LAKE_TABLE);
}

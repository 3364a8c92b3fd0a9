/* Which tables are Iceberg tables, and what Postgres's catalogs say of one. */
#include "table/table.h"

#include "catalog/pg_am.h"
#include "commands/defrem.h"
#include "pgstat.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

/* Set before any table has them. */
const TableAmRoutine *iceberg_methods;

bool
is_iceberg(Relation relation)
{
	return iceberg_methods && relation->rd_tableam == iceberg_methods;
}

bool
is_iceberg_method(Oid method)
{
	return method >= FirstNormalObjectId &&
		(method == GetSysCacheOid1(AMNAME, Anum_pg_am_oid, CStringGetDatum("iceberg")) ||
		 method == GetSysCacheOid1(AMNAME, Anum_pg_am_oid, CStringGetDatum("pg_lake_iceberg")));
}

/* NULL stands for the default. */
bool
names_iceberg(const char *method)
{
	return is_iceberg_method(get_table_am_oid(method ? method : default_table_access_method, true));
}

bool
is_iceberg_oid(Oid relid)
{
	HeapTuple	tuple = SearchSysCache1(RELOID, ObjectIdGetDatum(relid));

	if (!tuple)
		return false;

	Form_pg_class class = (Form_pg_class) GETSTRUCT(tuple);
	bool		result = class->relkind != RELKIND_PARTITIONED_TABLE && is_iceberg_method(class->relam);

	ReleaseSysCache(tuple);
	return result;
}

/* It then has no buffer and no indexes, which are main's. */
bool
is_on_branch(Oid relid)
{
	return uses_branches() && traits_of(relid).is_on_branch;
}

/* Its writers then keep pglake.live_rows true. */
bool
is_indexed(Relation relation)
{
	List	   *indexes = RelationGetIndexList(relation);

	list_free(indexes);
	return indexes != NIL && !is_on_branch(RelationGetRelid(relation));
}

void
require_tids(Oid relid)
{
	if (!traits_of(relid).has_tids)
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("attached table \"%s\" cannot have an index, or a primary, unique or foreign key", get_rel_name(relid)),
				errdetail("Its rows can change without Postgres knowing."));
}

/* The columns that files hold. */
List *
stored_attnums(TupleDesc descriptor)
{
	List	   *attnums = NIL;

	for (int i = 0; i < descriptor->natts; i++)
		if (!TupleDescAttr(descriptor, i)->attisdropped && TupleDescAttr(descriptor, i)->attgenerated != 'v')
			attnums = lappend_int(attnums, i + 1);
	return attnums;
}

void
count_update(Relation relation)
{
#if PG_VERSION_NUM >= 160000
	pgstat_count_heap_update(relation, false, false);
#else
	pgstat_count_heap_update(relation, false);
#endif
}

/* What Python asks about a table's unpublished work, or does to it. */
#include "table/table.h"

#include "access/table.h"
#include "miscadmin.h"
#include "utils/acl.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"

static Pending *
pending_by_oid(Oid relid)
{
	Relation	table = table_open(relid, AccessShareLock);
	Pending    *pending = pending_of(table);

	table_close(table, NoLock);
	return pending;
}

PG_FUNCTION_INFO_V1(has_pending);
Datum
has_pending(PG_FUNCTION_ARGS)
{
	PG_RETURN_BOOL(has_changes(pending_by_oid(PG_GETARG_OID(0))));
}

/* The buffer is published when the transaction commits. Returns how many changes it has now. */
PG_FUNCTION_INFO_V1(flush_buffer);
Datum
flush_buffer(PG_FUNCTION_ARGS)
{
	Oid			relid = PG_GETARG_OID(0);
	BufferView	view = {0};
	int64		count = 0;

	PreventCommandIfReadOnly("lake_iceberg.flush()");
	if (pg_class_aclcheck(relid, GetUserId(), ACL_INSERT | ACL_UPDATE | ACL_DELETE) != ACLCHECK_OK)
		aclcheck_error(ACLCHECK_NO_PRIV, OBJECT_TABLE, get_rel_name(relid));

	Relation	table = table_open(relid, RowExclusiveLock);

	if (is_iceberg(table))
	{
		Snapshot	latest = RegisterSnapshot(GetLatestSnapshot());

		view_buffer(&view, table, latest, false);
		UnregisterSnapshot(latest);
		pending_of(table)->must_publish |= view.rows.count || view.removals.count;
	}
	for (int i = 0; i < view.rows.count; i++)
		count += view.rows.items[i].count;
	for (int i = 0; i < view.removals.count; i++)
		count += view.removals.items[i].successor < 0 ? view.removals.items[i].count : 0;
	table_close(table, NoLock);
	PG_RETURN_INT64(count);
}

/* A table that this transaction has just created has been given committed files. */
PG_FUNCTION_INFO_V1(keep_files);
Datum
keep_files(PG_FUNCTION_ARGS)
{
	Pending    *pending = pending_by_oid(PG_GETARG_OID(0));

	pending->replaced = false;
	/* If a savepoint takes the files back, the table still needs its first version. */
	pending->must_publish = true;
	PG_RETURN_VOID();
}

/* Every backend reads the table's definition anew. */
PG_FUNCTION_INFO_V1(announce_definition);
Datum
announce_definition(PG_FUNCTION_ARGS)
{
	CacheInvalidateRelcacheByRelid(PG_GETARG_OID(0));
	CommandCounterIncrement();
	PG_RETURN_VOID();
}

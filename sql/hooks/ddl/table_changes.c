/*
 * Notes the Iceberg tables that a DDL statement touches, and has Python bring their definitions
 * in line when it ends.
 */
#include "ddl/ddl.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/relation.h"
#include "access/table.h"
#include "access/xact.h"
#include "catalog/index.h"
#include "catalog/pg_constraint.h"
#include "catalog/pg_type.h"
#include "commands/tablecmds.h"
#include "executor/executor.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "utils/fmgroids.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"
#include "utils/snapmgr.h"

/* The lock waits for transactions that are adding one. */
List *
tables_using_type(Oid type)
{
	List	   *relids = NIL;
	ListCell   *cell;

	LockDatabaseObject(TypeRelationId, type, 0, AccessExclusiveLock);
	foreach(cell, sql_call("tables_using", list_make1(oid_text(type))))
		relids = lappend_oid(relids, atooid(lfirst(cell)));
	return relids;
}

/* For a change that Postgres makes without a rewrite, but that the files cannot follow. */
static void
rewrite(Oid relid)
{
	Relation	relation = table_open(relid, AccessExclusiveLock);
	TupleTableSlot *slot = table_slot_create(relation, NULL);

	CheckTableNotInUse(relation, "ALTER TABLE");

	TableScanDesc scan = begin_table_scan(relation, NULL, "");
	bool		more = next_table_row(scan, ForwardScanDirection, slot);

	RelationSetNewRelfilenumber(relation, relation->rd_rel->relpersistence);
	for (; more; more = next_table_row(scan, ForwardScanDirection, slot))
		stream_append(open_rows(relation), slot->tts_values, slot->tts_isnull, take_own_tids(relation, 1).first,
					  GetCurrentCommandId(true));
	end_table_scan(scan);
	ExecDropSingleTupleTableSlot(slot);
	table_close(relation, NoLock);
}

/* The rows have new TIDs. */
static void
reindex(Oid relid)
{
#if PG_VERSION_NUM >= 170000
	reindex_relation(NULL, relid, REINDEX_REL_CHECK_CONSTRAINTS, &(ReindexParams) {0});
#else
	reindex_relation(relid, REINDEX_REL_CHECK_CONSTRAINTS, &(ReindexParams) {0});
#endif
}

/* Those that a heap table brings along. */
static void
check_foreign_keys_fit(Oid relid)
{
	Relation	relation = table_open(relid, NoLock);

	if (RelationGetFKeyList(relation))
		require_tids(relid);
	table_close(relation, NoLock);
}

static void
touch_users_of_type(Oid type)
{
	ListCell   *cell;

	foreach(cell, tables_using_type(type))
	{
		LockRelationOid(lfirst_oid(cell), AccessExclusiveLock);
		touch_table(lfirst_oid(cell), NIL);
	}
}

static void
settle(Change *change)
{
	char		kind = get_rel_relkind(change->relid);

	if (kind == RELKIND_COMPOSITE_TYPE)
		touch_users_of_type(get_rel_type_id(change->relid));
	else if (is_iceberg_oid(change->relid))
	{
		if (!change->contents)
			check_foreign_keys_fit(change->relid);
		store_options(change);
		if (strcmp(settle_definition(change), "outdated") == 0)
		{
			rewrite(change->relid);
			settle_definition(change);
			CommandCounterIncrement();
			reindex(change->relid);
		}
	}
	else if (kind && change->contents)
	{
		store_options(change);
		forget_rows(change->relid);
		python_write("became_heap", list_make1(oid_text(change->relid)));
	}
}

void
settle_changes(void)
{
	ListCell   *cell;

	foreach(cell, running_statement->changes)
	{
		CommandCounterIncrement();
		PushActiveSnapshot(GetTransactionSnapshot());
		settle(lfirst(cell));
		PopActiveSnapshot();
	}
	if (running_statement->changes)
		CommandCounterIncrement();
}

/* Nobody has kept the live rows true since the table last had an index. */
static void
forget_stale_live_rows(Oid relid)
{
	Relation	table = RelationIdGetRelation(relid);

	if (is_iceberg(table) && !is_indexed(table))
		forget_live_rows(relid, MOST_TIDS);
	RelationClose(table);
}

/* Its row in pg_index is not yet visible to the caches. */
static Oid
indexed_table(Oid index)
{
	Relation	catalog = table_open(IndexRelationId, AccessShareLock);
	ScanKeyData key;

	ScanKeyInit(&key, Anum_pg_index_indexrelid, BTEqualStrategyNumber, F_OIDEQ, ObjectIdGetDatum(index));

	SysScanDesc scan = systable_beginscan(catalog, IndexRelidIndexId, true, SnapshotSelf, 1, &key);
	HeapTuple	tuple = systable_getnext(scan);
	Oid			relid = ((Form_pg_index) GETSTRUCT(tuple))->indrelid;

	systable_endscan(scan);
	table_close(catalog, AccessShareLock);
	return relid;
}

static void
note_new_relation(Oid relid)
{
	Relation	relation = RelationIdGetRelation(relid);

	if (is_iceberg(relation) && OidIsValid(relation->rd_rel->relrewrite))
		note_transient_table(relid, relation->rd_rel->relrewrite);
	else if (is_iceberg(relation) && running_statement)
	{
		touch_table(relid, running_statement->new_table_options);
		running_statement->new_table_options = NIL;
	}
	else if (relation->rd_rel->relkind == RELKIND_INDEX)
		forget_stale_live_rows(indexed_table(relid));
	RelationClose(relation);
}

/* A partition gets and loses its keys by statements that name only its parent. */
static void
note_key(Oid constraint, bool is_new)
{
	Relation	catalog = table_open(ConstraintRelationId, AccessShareLock);
	ScanKeyData key;

	ScanKeyInit(&key, Anum_pg_constraint_oid, BTEqualStrategyNumber, F_OIDEQ, ObjectIdGetDatum(constraint));

	SysScanDesc scan = systable_beginscan(catalog, ConstraintOidIndexId, true, SnapshotSelf, 1, &key);
	HeapTuple	tuple = systable_getnext(scan);
	Form_pg_constraint row = tuple ? (Form_pg_constraint) GETSTRUCT(tuple) : NULL;
	Oid			relid = row ? row->conrelid : InvalidOid;
	char		kind = row ? row->contype : '\0';

	systable_endscan(scan);
	table_close(catalog, AccessShareLock);
	if (!is_iceberg_oid(relid))
		return;
	if (is_new && kind == CONSTRAINT_FOREIGN)
		require_tids(relid);
	if (kind == CONSTRAINT_PRIMARY || kind == CONSTRAINT_UNIQUE)
	{
		LockRelationOid(relid, AccessExclusiveLock);
		touch_table(relid, NIL);
	}
}

void
note_table_access(ObjectAccessType access, Oid class, Oid object, int column)
{
	if (class == ConstraintRelationId && running_statement && !running_statement->drops &&
		(access == OAT_POST_CREATE || access == OAT_DROP))
		note_key(object, access == OAT_POST_CREATE);
	if (access == OAT_DROP && column == 0)
		note_drop(class, object);
	if (class != RelationRelationId || access == OAT_TRUNCATE || (access == OAT_DROP && column == 0))
		return;
	if (access == OAT_POST_CREATE && column == 0)
		note_new_relation(object);
	else if (running_statement && (column != 0 || running_statement->renames) &&
			 (is_iceberg_oid(object) || get_rel_relkind(object) == RELKIND_COMPOSITE_TYPE))
		touch_table(object, NIL)->alters_columns |= column != 0;
}

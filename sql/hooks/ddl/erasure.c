/* What a purge needs of Postgres. See pglake/backend/maintenance/erasure.py. */
#include "ddl/ddl.h"

#include "access/relation.h"
#include "catalog/index.h"
#include "catalog/namespace.h"
#include "catalog/pg_inherits.h"
#include "commands/cluster.h"

PG_FUNCTION_INFO_V1(rewrite_storage);
Datum
rewrite_storage(PG_FUNCTION_ARGS)
{
	Oid			relid = PG_GETARG_OID(0);
	bool		has_files = is_iceberg_oid(relid);

	/* REINDEX's weaker lock would deadlock with a reader of the index who goes on to write. */
	Relation	table = try_relation_open(relid, AccessExclusiveLock);

	if (!table)
		PG_RETURN_VOID();
#if PG_VERSION_NUM >= 180000
	if (!has_files)
	{
		cluster_rel(table, InvalidOid, &(ClusterParams) {0});
		PG_RETURN_VOID();
	}
#endif
	relation_close(table, NoLock);
#if PG_VERSION_NUM < 180000
	if (!has_files)
		cluster_rel(relid, InvalidOid, &(ClusterParams) {0});
#endif
	if (has_files)
#if PG_VERSION_NUM >= 170000
		reindex_relation(NULL, relid, 0, &(ReindexParams) {0});
#else
		reindex_relation(relid, 0, &(ReindexParams) {0});
#endif
	PG_RETURN_VOID();
}

/* A partition may be dropped after it has been detached, and a purge of its parent must still find it. */
void
note_detaching(AlterTableStmt *alter)
{
	ListCell   *cell,
			   *member;

	foreach(cell, alter->cmds)
	{
		AlterTableCmd *command = lfirst(cell);
		Oid			relid = command->subtype == AT_DetachPartition ?
			RangeVarGetRelid(((PartitionCmd *) command->def)->name, NoLock, true) : InvalidOid;

		foreach(member, OidIsValid(relid) ? find_all_inheritors(relid, NoLock, NULL) : NIL)
			if (is_iceberg_oid(lfirst_oid(member)))
				python_write("note_leaving", list_make1(oid_text(lfirst_oid(member))));
	}
}

/* What taking in another engine's commit needs of Postgres and cannot say in SQL. */
#include "table.h"

#include "access/xact.h"
#include "storage/lmgr.h"
#include "utils/inval.h"

/* As a statement that writes rows does, or one that alters columns. */
PG_FUNCTION_INFO_V1(lock_table);
Datum
lock_table(PG_FUNCTION_ARGS)
{
	LockRelationOid(PG_GETARG_OID(0), PG_GETARG_BOOL(1) ? AccessExclusiveLock : RowExclusiveLock);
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

/* Locks on tables, for C and for SQL. sql/objects/07_locks.sql describes them all. */
#include "rows/rows.h"

#include "catalog/pg_class.h"
#include "utils/builtins.h"

void
lock_part(Oid relid, TableLock part, LOCKMODE mode)
{
	LockDatabaseObject(RelationRelationId, relid, part, mode);
}

void
unlock_part(Oid relid, TableLock part, LOCKMODE mode)
{
	UnlockDatabaseObject(RelationRelationId, relid, part, mode);
}

PG_FUNCTION_INFO_V1(take_lock);
Datum
take_lock(PG_FUNCTION_ARGS)
{
	Oid			class = PG_GETARG_OID(0);
	Oid			object = PG_GETARG_OID(1);
	int			part = PG_GETARG_INT32(2);
	bool		is_table = class == RelationRelationId && part == 0;
	char	   *name = TextDatumGetCString(PG_GETARG_DATUM(3));
	LOCKMODE	mode = AccessShareLock;

	while (mode < AccessExclusiveLock && strcmp(GetLockmodeName(DEFAULT_LOCKMETHOD, mode), name) != 0)
		mode++;
	if (!PG_GETARG_BOOL(4))
		PG_RETURN_BOOL(is_table ? ConditionalLockRelationOid(object, mode) :
					   ConditionalLockDatabaseObject(class, object, part, mode));
	if (is_table)
		LockRelationOid(object, mode);
	else
		LockDatabaseObject(class, object, part, mode);
	PG_RETURN_BOOL(true);
}

/* What maintenance and history need of Postgres and cannot say in SQL. */
#include "table.h"

#include "access/table.h"
#include "access/xlog.h"
#include "executor/spi.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "storage/procarray.h"
#include "utils/builtins.h"
#include "utils/guc.h"
#include "utils/xid8.h"

/* Of a transaction that began less than a wraparound ago. */
uint64
full_xid(TransactionId xid)
{
	uint64		next = U64FromFullTransactionId(ReadNextFullTransactionId());

	return next - (uint32) ((uint32) next - xid);
}

/* Every snapshot in this database sees what committed below it. */
PG_FUNCTION_INFO_V1(oldest_reader);
Datum
oldest_reader(PG_FUNCTION_ARGS)
{
	Relation	table = table_open(PG_GETARG_OID(0), AccessShareLock);
	TransactionId oldest = GetOldestNonRemovableTransactionId(table);

	table_close(table, AccessShareLock);
	PG_RETURN_FULLTRANSACTIONID(FullTransactionIdFromU64(full_xid(oldest)));
}

/* After this, no crash undoes a commit that came before this transaction's last write. */
PG_FUNCTION_INFO_V1(flush_log);
Datum
flush_log(PG_FUNCTION_ARGS)
{
	XLogFlush(XactLastRecEnd);
	PG_RETURN_VOID();
}

/* Keeps DDL and other maintenance away, but neither readers nor writers. */
PG_FUNCTION_INFO_V1(lock_for_maintenance);
Datum
lock_for_maintenance(PG_FUNCTION_ARGS)
{
	if (!PG_GETARG_BOOL(1))
		PG_RETURN_BOOL(ConditionalLockRelationOid(PG_GETARG_OID(0), ShareUpdateExclusiveLock));
	LockRelationOid(PG_GETARG_OID(0), ShareUpdateExclusiveLock);
	PG_RETURN_BOOL(true);
}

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
	Pending    *pending = pending_by_oid(PG_GETARG_OID(0));

	PG_RETURN_BOOL(pending->replaced || pending->rows.run_count || pending->deletes.run_count);
}

/* A table that this transaction has just created has been given committed files. */
PG_FUNCTION_INFO_V1(keep_files);
Datum
keep_files(PG_FUNCTION_ARGS)
{
	pending_by_oid(PG_GETARG_OID(0))->replaced = false;
	PG_RETURN_VOID();
}

/* Whether a query finds a row. It runs as the role, since it has expressions that the role wrote. */
PG_FUNCTION_INFO_V1(finds_row_as);
Datum
finds_row_as(PG_FUNCTION_ARGS)
{
	Oid			user;
	int			security;
	int			settings = NewGUCNestLevel();

	GetUserIdAndSecContext(&user, &security);
	SetUserIdAndSecContext(PG_GETARG_OID(0), security | SECURITY_RESTRICTED_OPERATION | SECURITY_NOFORCE_RLS);
	SPI_connect();
	SPI_execute(text_to_cstring(PG_GETARG_TEXT_PP(1)), false, 1);

	bool		found = SPI_processed > 0;

	SPI_finish();
	AtEOXact_GUC(false, settings);
	SetUserIdAndSecContext(user, security);
	PG_RETURN_BOOL(found);
}

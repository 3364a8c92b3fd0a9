/*
 * The counter from which a table's rows get their TIDs. It is on the one page of the table's own file,
 * outside transactions as a sequence is, so no TID is ever given twice.
 */
#include "rows/rows.h"

#include "access/generic_xlog.h"
#include "access/table.h"
#include "common/hashfn.h"
#include "miscadmin.h"
#include "storage/bufmgr.h"
#include "storage/smgr.h"
#include "utils/builtins.h"
#include "utils/timestamp.h"

/*
 * A copy of the database gives other rows the TIDs that its original goes on to give. An epoch is
 * what one run of one server has given, so its name and a TID together name a row everywhere.
 */
typedef struct Epoch
{
	uint64		name;
	int64		first;
} Epoch;

/* The page has so many, from the latest back. */
#define EPOCHS 16
#define EPOCHS_OF(page) ((Epoch *) PageGetContents(page))

static void
note_epoch(Relation table, Page page, int64 first)
{
	uint64		identity[] = {PgStartTime, MyDatabaseId, FILE_NUMBER(table)};
	uint64		name = hash_bytes_extended((unsigned char *) identity, sizeof(identity), 0);
	Epoch	   *epochs = EPOCHS_OF(page);

	if (likely(epochs->name == name))
		return;
	memmove(epochs + 1, epochs, (EPOCHS - 1) * sizeof(Epoch));
	*epochs = (Epoch) {name, first};
	((PageHeader) page)->pd_lower = (char *) (epochs + EPOCHS) - (char *) page;
}

/* Blank until the first TID is taken. */
void
make_first_block(Relation table)
{
	if (RelationGetTargetBlock(table) == 0)
		return;
	LockRelationForExtension(table, ExclusiveLock);
	if (smgrnblocks(RelationGetSmgr(table), MAIN_FORKNUM) == 0)
		ReleaseBuffer(ReadBuffer(table, P_NEW));
	UnlockRelationForExtension(table, ExclusiveLock);
	RelationSetTargetBlock(table, 0);
}

/* Above the row ids, which are the TIDs in files that list none, and above all that earlier contents left. */
static int64
first_unused_tid(Relation table)
{
	Oid			relid = OidIsValid(table->rd_rel->relrewrite) ? table->rd_rel->relrewrite : RelationGetRelid(table);
	int64		first = read_pointer(relid, SnapshotSelf).next_row;
	ChangeScan	changes;
	EntryScan	live;
	Datum		values[3];
	bool		nulls[3];

	begin_changes(&changes, relid, 0, LAST_TID, true);
	while (next_change(&changes))
		if (changes.spans[0].first % MOST_TIDS < BRANCH_TIDS)
			first = Max(first, changes.spans[0].first % MOST_TIDS + 1);
	end_changes(&changes);
	begin_entries(&live, LIVE_ROWS, relid, 0, MOST_TIDS, true);
	while (next_entry(&live, values, nulls))
		first = Max(first, DatumGetInt64(values[1]) * CHUNK_ROWS + 1);
	end_entries(&live);
	return TYPEALIGN64(CHUNK_ROWS, first);
}

/* Returns the first. */
int64
reserve_tids(Relation table, int64 count)
{
	make_first_block(table);

	Buffer		buffer = ReadBuffer(table, 0);
	int64		start = PageIsNew(BufferGetPage(buffer)) ? first_unused_tid(table) : 0;

	LockBuffer(buffer, BUFFER_LOCK_EXCLUSIVE);

	bool		is_new = PageIsNew(BufferGetPage(buffer));
	GenericXLogState *log = GenericXLogStart(table);
	Page		page = GenericXLogRegisterBuffer(log, buffer, is_new ? GENERIC_XLOG_FULL_IMAGE : 0);

	if (is_new)
		PageInit(page, BLCKSZ, sizeof(int64));

	int64	   *counter = (int64 *) PageGetSpecialPointer(page);
	int64		first = is_new ? start : *counter;

	note_epoch(table, page, first);
	*counter = Min(first + count, BRANCH_TIDS);
	GenericXLogFinish(log);
	UnlockReleaseBuffer(buffer);
	if (first + count > BRANCH_TIDS)
		ereport(ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED), errmsg("the table has used up its row ids"),
				errhint("Copy its rows to a new table."));
	return first;
}

int64
next_tid(Relation table)
{
	return reserve_tids(table, 0);
}

/* For a file that takes over the rows of another. */
void
inherit_tids(Relation old, Relation new)
{
	int64		behind = next_tid(old) - next_tid(new);

	reserve_tids(new, Max(behind, 0));
}

/* The first of so many, for rows that come in files. */
PG_FUNCTION_INFO_V1(reserve_file_tids);
Datum
reserve_file_tids(PG_FUNCTION_ARGS)
{
	Relation	table = table_open(PG_GETARG_OID(0), AccessShareLock);
	int64		first = reserve_tids(table, PG_GETARG_INT64(1));

	table_close(table, NoLock);
	PG_RETURN_INT64(first);
}

/* A JSON object: where each epoch ends, among the TIDs of an attached table's new rows. */
PG_FUNCTION_INFO_V1(tid_epochs);
Datum
tid_epochs(PG_FUNCTION_ARGS)
{
	Relation	table = table_open(PG_GETARG_OID(0), AccessShareLock);
	Epoch		epochs[EPOCHS] = {0};
	StringInfo	json = makeStringInfo();

	if (smgrnblocks(RelationGetSmgr(table), MAIN_FORKNUM) > 0)
	{
		Buffer		buffer = ReadBuffer(table, 0);

		LockBuffer(buffer, BUFFER_LOCK_SHARE);
		memcpy(epochs, EPOCHS_OF(BufferGetPage(buffer)), sizeof(epochs));
		UnlockReleaseBuffer(buffer);
	}
	table_close(table, NoLock);
	for (int i = 0; i < EPOCHS && epochs[i].name; i++)
		appendStringInfo(json, "%s\"" UINT64_FORMAT "\":" INT64_FORMAT, i ? "," : "", epochs[i].name,
						 i ? MOST_TIDS + epochs[i - 1].first : LAST_TID);
	PG_RETURN_TEXT_P(cstring_to_text(psprintf("{%s}", json->data)));
}

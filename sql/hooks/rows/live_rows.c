/* pglake.live_rows: for each chunk of a table with indexes, which rows are in its files. */
#include "rows/rows.h"

#include "miscadmin.h"
#include "utils/builtins.h"

enum
{
	RELID, CHUNK, ROWS, COLUMNS
};

static const Bits no_rows;

static bool
next_version(EntryScan *scan, Bits *bits)
{
	Datum		values[COLUMNS];
	bool		nulls[COLUMNS];

	if (!next_entry(scan, values, nulls))
		return false;
	memcpy(bits, VARDATA_ANY(DatumGetPointer(values[ROWS])), sizeof(Bits));
	return true;
}

/* Those that `snapshot` sees, if there is one, and those that any version has. */
void
read_live_rows(Oid relid, int64 chunk, Snapshot snapshot, bool even_dead, Bits *visible, Bits *in_any)
{
	EntryScan	scan;
	Bits		bits;

	*visible = *in_any = no_rows;
	begin_entries(&scan, LIVE_ROWS, relid, chunk, chunk, even_dead);
	while (next_version(&scan, &bits))
	{
		bool		is_visible = snapshot && entry_is_visible(&scan, snapshot);

		for (size_t i = 0; i < lengthof(bits.words); i++)
		{
			in_any->words[i] |= bits.words[i];
			visible->words[i] |= is_visible ? bits.words[i] : 0;
		}
	}
	end_entries(&scan);
}

bool
lacks_live_rows(Oid relid, HTAB *rows)
{
	HASH_SEQ_STATUS status;
	Snapshot	latest = RegisterSnapshot(GetLatestSnapshot());
	Bits		live,
				in_any;
	bool		lacks = false;

	hash_seq_init(&status, rows);
	for (Chunk *chunk; (chunk = hash_seq_search(&status));)
		if (!lacks)
		{
			read_live_rows(relid, chunk->number, latest, false, &live, &in_any);
			for (size_t i = 0; i < lengthof(live.words); i++)
				lacks |= (chunk->rows.words[i] & ~live.words[i]) != 0;
		}
	UnregisterSnapshot(latest);
	return lacks;
}

static void
change_chunk(Oid relid, int64 chunk, const Bits *added, const Bits *removed)
{
	EntryScan	scan;
	Bits		before,
				after;
	bool		found = false;

	begin_entries(&scan, LIVE_ROWS, relid, chunk, chunk, false);
	while (!found && next_version(&scan, &before))
		found = entry_is_visible(&scan, SnapshotSelf);
	if (!found)
		before = no_rows;
	for (size_t i = 0; i < lengthof(after.words); i++)
		after.words[i] = (before.words[i] | added->words[i]) & ~removed->words[i];

	bool		differs = memcmp(&before, &after, sizeof(Bits)) != 0;

	if (found && differs)
		delete_entry(LIVE_ROWS, &scan.entry->t_self, false);
	end_entries(&scan);
	if (!differs || memcmp(&after, &no_rows, sizeof(Bits)) == 0)
		return;

	text	   *rows = cstring_to_text_with_len((char *) &after, sizeof(after));
	Datum		values[] = {ObjectIdGetDatum(relid), Int64GetDatum(chunk), PointerGetDatum(rows)};

	insert_entry(LIVE_ROWS, values, (bool[COLUMNS]) {0}, GetCurrentCommandId(true), 0);
	pfree(rows);
}

void
change_live_rows(Oid relid, HTAB *added, HTAB *removed)
{
	HASH_SEQ_STATUS status;
	Chunk	   *chunk;

	lock_part(relid, POINTER_LOCK, ExclusiveLock);
	hash_seq_init(&status, removed);
	while ((chunk = hash_seq_search(&status)))
		bits_in(added, chunk->number);
	hash_seq_init(&status, added);
	while ((chunk = hash_seq_search(&status)))
	{
		Chunk	   *gone = hash_search(removed, &chunk->number, HASH_FIND, NULL);

		CHECK_FOR_INTERRUPTS();
		change_chunk(relid, chunk->number, &chunk->rows, gone ? &gone->rows : &no_rows);
	}
	next_command();
}

/* In whole chunks. */
void
forget_live_rows(Oid relid, int64 before_row)
{
	EntryScan	scan;
	Bits		bits;

	begin_entries(&scan, LIVE_ROWS, relid, -1, before_row / CHUNK_ROWS - 1, false);
	while (next_version(&scan, &bits))
		if (entry_is_visible(&scan, SnapshotSelf))
			delete_entry(LIVE_ROWS, &scan.entry->t_self, false);
	end_entries(&scan);
}

/*
 * Which rows of an Iceberg table exist, and who has changed or locked them. The README has the rules.
 * May use: bridge, arrow.
 */
#ifndef PGLAKE_ROWS_H
#define PGLAKE_ROWS_H

#include "arrow/arrow.h"

#include "access/genam.h"
#include "access/tableam.h"
#include "access/xact.h"
#include "storage/lmgr.h"
#include "utils/hsearch.h"
#include "utils/snapmgr.h"

#if PG_VERSION_NUM >= 160000
#define FILE_NUMBER(relation) ((relation)->rd_locator.relNumber)
#else
#define FILE_NUMBER(relation) ((relation)->rd_node.relNode)
#define RelationSetNewRelfilenumber RelationSetNewRelfilenode
#endif

/* Here a row is named by its TID, as one number. A chunk is so many consecutive ones. */
#define CHUNK_ROWS 1024

/* From here on are the new rows of tables whose files have no TIDs. */
#define MOST_TIDS (INT64CONST(1) << 39)

/* From here on are those of the rows in a branch's files. See sidecar/table/snapshot_files.py. */
#define BRANCH_TIDS (MOST_TIDS / 2)
#define LAST_TID (2 * MOST_TIDS - 1)

/* In place of a successor: the row was deleted, or it went where no TID leads. */
#define NO_SUCCESSOR (-1)
#define MOVED_AWAY (-2)

/* In place of a mode, in the tombstone of a speculative row that was given up: nobody need wait for it. */
#define NEVER_THERE LockTupleKeyShare

/* Consecutive rows, and of updated ones the consecutive successors. Stored, and sent to the sidecar. */
typedef struct Span
{
	int64		first;
	int64		successor;
	int32		count;
	int32		mode;			/* a LockTupleMode */
} Span;

typedef struct Spans
{
	MemoryContext memory;
	Span	   *items;
	int			count;
	int			capacity;
} Spans;

typedef struct Bits
{
	uint64		words[CHUNK_ROWS / 64];
} Bits;

typedef struct Chunk
{
	int64		number;
	Bits		rows;
} Chunk;

static inline bool
has_bit(const Bits *bits, int64 row)
{
	return bits->words[row % CHUNK_ROWS / 64] >> row % 64 & 1;
}

static inline void
set_bit(Bits *bits, int64 row)
{
	bits->words[row % CHUNK_ROWS / 64] |= UINT64CONST(1) << row % 64;
}

/* row_sets.c. A row set is a hash table of Chunk, in the current memory context. */
extern Span span_of(int64 first, int count);
extern void add_span(Spans *spans, Span span);
extern void sort_spans(Spans *spans);
extern bool sorted_spans_have(Spans *spans, int64 row);
extern HTAB *new_row_set(void);
extern Bits *bits_in(HTAB *set, int64 chunk);
extern void add_to_set(HTAB *set, const Span *spans, int count);
extern bool set_has(HTAB *set, int64 row);

/* entries.c: the heap rows of pglake's own tables, found by a table's OID and a key. */
typedef enum Store
{
	ROW_CHANGES,
	LIVE_ROWS,
	POINTERS
} Store;

typedef struct EntryScan
{
	Relation	store;
	SysScanDesc scan;
	SnapshotData unvacuumed;
	HeapTuple	entry;
} EntryScan;

/* Of pglake.pointers. */
typedef struct TablePointer
{
	bool		exists;
	int64		next_row;
	int64		rows;
	int64		bytes;
	int64		removals;
} TablePointer;

extern bool has_committed(TransactionId xid);
extern Relation open_store(Store store, LOCKMODE lock);

/* Of all that some snapshot may yet see or, with `even_dead`, of all that vacuum has left. */
extern void begin_entries(EntryScan *scan, Store store, Oid relid, int64 low, int64 high, bool even_dead);
extern bool next_entry(EntryScan *scan, Datum *values, bool *nulls);
extern bool entry_is_visible(EntryScan *scan, Snapshot snapshot);
extern void end_entries(EntryScan *scan);
extern ItemPointerData insert_entry(Store store, Datum *values, bool *nulls, CommandId command, uint32 token);
extern void delete_entry(Store store, ItemPointer entry, bool is_new);
extern void next_command(void);
extern TablePointer read_pointer(Oid relid, Snapshot snapshot);

/* row_changes.c */
#define MOST_SPANS 256

typedef enum ChangeKind
{
	ROW_ADDED = 'a',
	ROW_REMOVED = 'r',
	ROW_LOCKED = 'l'
} ChangeKind;

typedef struct ChangeScan
{
	EntryScan	entries;
	Oid			relid;
	int64		first;
	int64		last;
	bool		even_dead;
	bool		has_groups_left;

	/* The current change. */
	ChangeKind	kind;
	TransactionId xid;
	bool		is_mine;
	CommandId	command;		/* if it is mine */
	uint32		token;			/* of a speculative insertion */
	Oid			file_number;
	Datum		tuple;			/* 0 unless it holds a buffered row */
	int			span_count;
	Span		spans[MOST_SPANS];
} ChangeScan;

extern void begin_changes(ChangeScan *scan, Oid relid, int64 first, int64 last, bool even_dead);
extern bool next_change(ChangeScan *scan);
extern void end_changes(ChangeScan *scan);
extern Span *span_with(ChangeScan *scan, int64 row);
extern HeapTuple buffered_tuple(ChangeScan *scan);
extern ItemPointerData record_new_row(Relation table, int64 row, HeapTuple tuple, CommandId command, uint32 token);
extern void record_changes(Oid relid, ChangeKind kind, Spans *spans, CommandId command, bool lasts);
extern void add_removed_rows(Oid relid, HTAB *set);
extern bool has_recent_removals(Oid relid);
extern void record_inherited_lock(Oid relid, int64 row, TransactionId holder, CommandId command);

/* live_rows.c. Whoever changes them has the pointer's lock. */
extern void read_live_rows(Oid relid, int64 chunk, Snapshot snapshot, bool even_dead, Bits *visible, Bits *in_any);
extern bool lacks_live_rows(Oid relid, HTAB *rows);
extern void change_live_rows(Oid relid, HTAB *added, HTAB *removed);
extern void forget_live_rows(Oid relid, int64 before_row);

/* visibility.c. `born` is true of a row that was read from the table, and so was there. */
extern bool row_is_visible(Relation table, int64 row, Snapshot snapshot, bool born, bool *is_dead);
extern bool row_is_dead(Oid relid, int64 row, TransactionId *removed_by);
extern int64 latest_version(Oid relid, int64 row, Snapshot snapshot);
extern void note_unseen_writer(Relation table, TransactionId xid, Snapshot snapshot);

/* tids.c */
extern int64 reserve_tids(Relation table, int64 count);
extern int64 next_tid(Relation table);
extern void inherit_tids(Relation old, Relation new);
extern void make_first_block(Relation table);

/* row_locks.c: a claim locks a row, and may remove it. */
typedef struct Claim
{
	Relation	table;
	int64		row;
	CommandId	command;
	LockTupleMode mode;
	LockWaitPolicy wait;
	bool		removes;
	int64		successor;
	bool		has_rivals;		/* false if a lock on the table keeps other writers away */
	int64		next_own_row;	/* the lowest TID that this transaction may yet give to a row */
	bool		was_locked;		/* set if this transaction had a lock on the row */
} Claim;

extern TM_Result claim_row(Claim *claim, TM_FailureData *failure);

/* claim_batches.c */
typedef enum Batched
{
	NOT_BATCHED,
	BATCHED,
	ALREADY_REMOVED
} Batched;

extern Batched batch_claim(Claim *claim, CommandId *removed_by);
extern void expect_many_claims(CommandId command);
extern CommandId batched_removal(Oid relid, int64 row);
extern bool is_live_in_batch(Oid relid, int64 row);
extern void add_batched_removals(Oid relid, CommandId before, Spans *spans);
extern void write_claim_batch(void);
extern void write_claims(void);
extern void forget_claims(SubTransactionId from);

/* locks.c: the parts of a table that sql/objects/07_locks.sql describes. */
typedef enum TableLock
{
	REMOVAL_LOCK = 1,
	POINTER_LOCK,
	WRITERS_LOCK,
	CLAIMS_LOCK,
	BRANCHES_LOCK = 6
} TableLock;

extern void lock_part(Oid relid, TableLock part, LOCKMODE mode);
extern void unlock_part(Oid relid, TableLock part, LOCKMODE mode);

#endif

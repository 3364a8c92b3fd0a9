/*
 * A transaction's unpublished work, buffers, rows by their TIDs, and foreign tables over files.
 * May use: bridge, arrow, rows.
 */
#ifndef PGLAKE_TABLE_H
#define PGLAKE_TABLE_H

#include "rows/rows.h"

/* What Python says of a table: see `traits` in pglake/backend/writing/transaction.py. */
typedef struct Traits
{
	bool		has_tids;		/* else a TID holds for one transaction, and a writer locks the table */
	bool		is_buffered;
	bool		is_lossy;		/* its files may hold other values than were written */
	int			most_rows;		/* that a transaction may leave in the buffer */
	int			most_bytes;		/* likewise, but of all tables together */
	int			few_rows;		/* up to so many are not worth the sidecar's while */
	uint64		token;			/* of the definition */
	bool		is_on_branch;
} Traits;

/* Consecutive rows of a stream that one command wrote. */
typedef struct Run
{
	int64		start;
	int64		end;
	CommandId	command;
	SubTransactionId subtransaction;
} Run;

/* Rows on their way to the sidecar. Those that no run covers were rolled back. */
typedef struct Stream
{
	int			id;
	int64		sent;
	int64		length;
	Run		   *runs;
	int			run_count;
	int			run_capacity;
	Spans		tids;			/* of all its rows, in their order */
	BatchWriter *writer;
	uint64		generation;		/* the schema_generation for which the writer is known to fit */
	char	   *definition;
	bool		definition_sent;
	bool		is_large;		/* it has filled a batch, or has rows of the sidecar's making */
} Stream;

/* TIDs that no row has yet. */
typedef struct FreeTids
{
	int64		next;
	int64		end;
} FreeTids;

/*
 * What the transaction has done to a table's contents. It is found by the table's file number,
 * so it follows the contents through a rewrite, a TRUNCATE and the rollback of either.
 */
typedef struct Pending
{
	bool		replaced;
	bool		must_publish;
	Stream		rows;
	SubTransactionId changed_in;	/* the first that has recorded a row or a removal */
	int64		buffered_rows;	/* these two count rolled-back rows too */
	int64		removed_rows;

	uint64		generation;		/* the schema_generation of the next three */
	Traits		traits;
	bool		is_indexed;
	bool		is_changing;

	Spans		own_tids;		/* new_rows.c, like the next seven */
	int64		own_count;
	FreeTids	reserved;
	FreeTids	announced;		/* recorded as added by `command`, ahead of its rows */
	CommandId	command;
	SubTransactionId subtransaction;
	int64		command_rows;
	BatchWriter *checker;

	struct KeptRows *kept;		/* kept_rows.c */
	struct Shown *shown;		/* buffers.c */
} Pending;

/* All that is known of the open transaction. Its end clears this, and frees the memory. */
typedef struct OpenWork
{
	MemoryContext memory;
	HTAB	   *contents;		/* pending.c, like the next three */
	List	   *pending;
	struct Contents *last_used;
	struct Contents *last_started;
	MemoryContext batches;		/* streams.c */
	struct RowLog *log;			/* kept_rows.c */
	int64		buffered_bytes; /* new_rows.c */
	struct IndexedRows *indexed;	/* commit.c */
	bool		is_watched;		/* transactions.c, like the rest */
	bool		is_preparing;
	bool		is_committing;	/* Postgres is calling the extensions' callbacks */
	bool		is_closed;		/* our last one is over, so nothing more would be published */
} OpenWork;

/* iceberg_tables.c */
extern const TableAmRoutine *iceberg_methods;
extern bool is_iceberg(Relation relation);
extern bool is_iceberg_oid(Oid relid);
extern bool is_iceberg_method(Oid method);
extern bool names_iceberg(const char *method);
extern bool is_on_branch(Oid relid);
extern bool is_indexed(Relation relation);
extern void require_tids(Oid relid);
extern List *stored_attnums(TupleDesc descriptor);
extern void count_update(Relation relation);

/* traits.c */
extern Traits traits_of(Oid relid);
extern List *describe_writer(Oid relid);
extern List *describe_buffer_writer(Oid relid);
extern char *checker_spec(Oid relid);

/* pending.c. The traits in the result of writable_pending are up to date. */
extern OpenWork open_work;
extern MemoryContext pending_memory(void);
extern HTAB *pending_hash(const char *name, Size entry_size);
extern Pending *pending_of(Relation relation);
extern Pending *writable_pending(Relation relation);
extern Pending *current_pending(Oid relid);
extern void start_contents(Relation relation, Oid file_number, Pending *inherited);
extern Oid	transient_table(Relation relation);
extern void note_transient_table(Oid transient, Oid relid);
extern Oid	rewritten_table(Relation relation);
extern Stream *open_rows(Relation relation);
extern void close_large_streams(void);
extern void note_change(Pending *pending);
extern bool has_changes(Pending *pending);
extern TM_Result claim_for_transaction(Claim *claim, TM_FailureData *failure);
extern int64 pending_row_change(Relation relation);
extern List *changed_tables(void);
extern void forget_pending(void);
extern void roll_back_pending(SubTransactionId subtransaction);

/* new_rows.c. A row is named first, since the tombstone of its predecessor names it too. */
typedef enum Arrival
{
	ALONE,
	IN_BULK,
	SPECULATIVE
} Arrival;

typedef struct NewRow
{
	int64		row;
	CommandId	command;
	bool		is_buffered;
	bool		is_announced;
	uint32		token;			/* of a speculative insertion */
	ItemPointerData entry;
} NewRow;

extern NewRow name_new_row(Relation relation, CommandId command, Arrival arrival);
extern void store_new_row(Relation relation, TupleTableSlot *slot, NewRow *new);
extern void end_speculation(Relation relation, TupleTableSlot *slot, NewRow *new, bool succeeded);
extern Span take_own_tids(Relation relation, int64 count);
extern int64 next_own_tids(Relation relation, int64 count);
extern void announce_rows(Relation relation, Span rows, CommandId command);
extern bool is_own_row(Oid relid, int64 row);

/* sidecar_rows.c */
extern Bitmapset *columns_of_index(struct IndexInfo *info);
extern bool may_index_sidecar_rows(Relation table);
extern char *destination_of_rows(Relation table);
extern void accept_sidecar_rows(Relation table, Channel *channel, int64 count, CommandId command, int64 *indexed);

/* commit.c */
extern void publish_pending(void);
extern bool publish_early(Oid relid);
extern void make_live_at_commit(Oid relid, HTAB *rows, Snapshot snapshot);

/* handover.c */
extern void init_handover(void);
extern int	hand_over_changes(Snapshot snapshot);
extern char *handed_over_changes(Oid relid);
extern void note_statement_snapshot(Snapshot snapshot);
extern Snapshot snapshot_of_handover(Snapshot own);

/* requests.c */
extern char *pending_json(Pending *pending, CommandId before, const char *buffer);
extern char *visible_changes(Oid relid, Snapshot snapshot);

/* A JSON array with the TableRef of each OID, as `snapshot` sees the table. */
extern char *table_references(List *relids, Snapshot snapshot);

/* The same for a table's files and the transaction's whole stream, whatever has removed their rows since. */
extern char *stored_reference(Oid relid, Snapshot snapshot);
extern void start_request(StringInfo request, const char *op, List *tables, Snapshot snapshot);

/* transactions.c */
extern void become_first_callback(void);
extern void settle_open_work(XactEvent event);
extern void require_open_transaction(void);

/* streams.c */
extern void stream_open(Stream *stream, TupleDesc descriptor, const char *spec, const char *definition);
extern void stream_append(Stream *stream, const Datum *values, const bool *nulls, int64 row, CommandId command);
extern char *stream_destination(Stream *stream);
extern void stream_reserve(Stream *stream, Channel *channel, Span rows, CommandId command);
extern void stream_flush(Stream *stream);
extern void stream_close(Stream *stream);
extern void add_stream_rows(Stream *stream, HTAB *set);
extern char *stream_json(Stream *stream, CommandId before);
extern char *runs_json(Spans *tids);
extern bool streams_are_too_large(void);

/* buffers.c: what a snapshot sees of a table's recorded changes. */
typedef struct BufferView
{
	Spans		rows;			/* those whose entries hold them */
	Spans		removals;
	StringInfoData entries;		/* the TID of each, if it was initialised */
} BufferView;

extern void view_buffer(BufferView *view, Relation table, Snapshot snapshot, bool only_own);
extern char *show_view(BufferView *view, Relation table, Snapshot snapshot);
extern void delete_viewed(BufferView *view);
extern char *show_buffer(Oid relid, Snapshot snapshot);
extern bool has_buffered_changes(Oid relid, Snapshot snapshot);
extern void take_buffer(Oid relid);
extern void forget_rows(Oid relid);

/* fetching.c. These give a row's values, whether it is visible or not. The first does not ask the sidecar. */
extern bool fetch_nearby_row(Relation relation, int64 row, TupleTableSlot *slot);
extern bool fetch_row(Relation relation, int64 row, TupleTableSlot *slot);

/* blocks.c. Without `may_open`, only from a block that is mapped already. */
extern bool read_from_block(Relation relation, int64 row, TupleTableSlot *slot, bool may_open);
extern char *block_prefix(Relation relation);
extern void set_block_folder(const char *folder);

/* kept_rows.c: whole rows, which the executor may fetch again by their TIDs. */
extern void keep_row(Relation relation, TupleTableSlot *slot);
extern HeapTuple self_contained_tuple(TupleTableSlot *slot);
extern bool fetch_kept_row(Relation relation, int64 row, TupleTableSlot *slot);
extern void close_row_log(void);

/* table_scan.c. `narrowing` is more JSON members for the request, or "". */
extern TableScanDesc begin_table_scan(Relation relation, Snapshot snapshot, const char *narrowing);
extern bool next_table_row(TableScanDesc scan, ScanDirection direction, TupleTableSlot *slot);
extern void narrow_table_scan(TableScanDesc scan, const char *narrowing);
extern void limit_scan_columns(TableScanDesc scan, Bitmapset *attributes);
extern bool request_row(Relation relation, int64 row, Snapshot snapshot, TupleTableSlot *slot);
extern void end_table_scan(TableScanDesc scan);

/* sizes.c: committed rows and bytes. */
extern void table_size(Oid relid, double *rows, int64 *bytes);
extern void redirect_size_call(FuncExpr *call);

/* file_tables.c: an Iceberg table, or a foreign table over files. */
extern bool is_read_by_sidecar(Oid relid);
extern bool is_file_server(Oid server);
extern bool has_file_table(List *tables);

/* reader_next, whose errors name the file and line of a value that its type refuses. */
extern bool next_row_of_files(BatchReader *reader, TupleTableSlot *slot, List *tables, Snapshot snapshot);

/* changing_tables.c: the tables that the running DDL statement has touched. */
typedef struct DdlStatement DdlStatement;
struct DdlStatement
{
	DdlStatement *outer;
	MemoryContext memory;
	List	   *changes;
	List	   *new_table_options;
	bool		drops;
	List	   *dropped;			/* see ddl/drops.c */
	bool		fills_table;	/* perhaps from a query, which then must not run in parallel mode */
	bool		renames;
	bool		refreshes_concurrently;
	bool		leaves_iceberg; /* by SET ACCESS METHOD */
	List	   *retyped;		/* column names, if the statement does nothing but retype them */
};

typedef struct Change
{
	Oid			relid;
	List	   *options;		/* not stored yet */
	Pending    *contents;		/* before the statement; NULL if it was no Iceberg table */
	bool		defined;
	bool		alters_columns;
	char	   *derived;		/* the next definition, while pglake rewrites the table for it */
} Change;

extern DdlStatement *running_statement;

/* Options are strings in threes: set, add, change, drop or reset; name; value. */
extern Change *touch_table(Oid relid, List *options);
extern void store_options(Change *change);
extern Pending *contents_of(Oid relid);
extern bool table_is_changing(Oid relid);
extern char *derived_definition(Oid relid);
extern bool has_altered_columns(Oid relid);
extern char *settle_definition(Change *change);
extern void define_if_new(Oid relid);
extern bool skip_rewrite(Relation relation);

#endif

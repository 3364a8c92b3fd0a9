/*
 * Values into and out of batches of Arrow buffers.
 * May use: bridge.
 */
#ifndef PGLAKE_ARROW_H
#define PGLAKE_ARROW_H

#include "bridge/bridge.h"

/* A row id is 40 bits, of which the low 8 are the offset: a heap page can have that many. */
#define ROW_OFFSET_BITS 8
#define PENDING_ROWS (INT64CONST(1) << 39)

static inline void
tid_of_row(ItemPointer tid, int64 row)
{
	ItemPointerSet(tid, row >> ROW_OFFSET_BITS, (row & ((1 << ROW_OFFSET_BITS) - 1)) + 1);
}

static inline int64
row_of_tid(ItemPointer tid)
{
	return ((int64) ItemPointerGetBlockNumber(tid) << ROW_OFFSET_BITS) +
		ItemPointerGetOffsetNumber(tid) - 1;
}

/* Arrow counts from 1970, Postgres from 2000. */
#define EPOCH_DAYS 10957
#define EPOCH_MICROSECONDS (EPOCH_DAYS * INT64CONST(86400000000))

typedef enum Layout
{
	LAYOUT_BOOL = 1,
	LAYOUT_INT16,
	LAYOUT_INT32,
	LAYOUT_INT64,
	LAYOUT_FLOAT32,
	LAYOUT_FLOAT64,
	LAYOUT_DECIMAL128,
	LAYOUT_BYTES16,
	LAYOUT_STRING,
	LAYOUT_BINARY,
	LAYOUT_LIST,
	LAYOUT_STRUCT,
	LAYOUT_INTERVAL
} Layout;

/* The members of a struct that holds an array of any shape. Each is a list. */
enum
{
	SHAPE_DIMENSIONS,
	SHAPE_LOWER_BOUNDS,
	SHAPE_ELEMENTS,
	SHAPE_MEMBERS
};

/*
 * A batch is a BatchHeader, an ArrayHeader for each array (a parent before its children), and
 * then each array's three buffers, every one padded to 8 bytes.
 */
typedef struct BatchHeader
{
	int64		rows;
	int64		arrays;
} BatchHeader;

typedef struct ArrayHeader
{
	int64		layout;
	int64		parameter;		/* a decimal's scale, or the number of children */
	int64		length;
	int64		validity_size;	/* 0 if nothing is null */
	int64		offsets_size;
	int64		data_size;
} ArrayHeader;

/*
 * batch_reader.c. Column i of each batch goes to attribute attnums[i] of `descriptor`, and the
 * other attributes are null. SelfItemPointerAttributeNumber takes a row id into tts_tid. The
 * layout and the attribute's type choose the conversion; a string suits any type, as its text.
 */
typedef struct BatchReader BatchReader;

extern BatchReader *reader_create(TupleDesc descriptor, List *attnums);

/* Start on a batch, which must outlive its rows. */
extern void reader_load(BatchReader *reader, StringInfo batch);

/* The same for fetching this one row of it next, in a time that does not grow with the batch. */
extern void reader_load_row(BatchReader *reader, StringInfo batch, int64 row);

/* Store the next row in a virtual slot, valid until the next call. False at the batch's end. */
extern bool reader_next(BatchReader *reader, TupleTableSlot *slot);

/* After an error in reader_next: the text that a type has refused, if that was the cause. */
extern const char *reader_refused_text(BatchReader *reader);

/* quick_jsonb.c, quick_vector.c. From UTF-8, or NULL to leave that to the type's input function. */
typedef struct varlena *(*QuickInput) (const char *text, int length);

extern struct varlena *quick_jsonb(const char *text, int length);
extern struct varlena *quick_vector(const char *text, int length);
extern bool is_vector_input(Oid input);

/* quick_vector.c. The first gives NULL for numbers that are no vector. */
extern struct varlena *vector_of_floats(const float *numbers, int count);
extern const float *floats_of_vector(Datum value, int *count);

/*
 * batch_writer.c, appending.c. `spec` comes from pglake.backend.columns.batch_layout, and names the
 * attributes to take and their layouts. A row that raises an error leaves nothing behind.
 */
typedef struct BatchWriter BatchWriter;

extern BatchWriter *writer_create(TupleDesc descriptor, const char *spec);
/* Errors then speak of a Parquet file. */
extern void writer_set_export(BatchWriter *writer);
extern void writer_append(BatchWriter *writer, const Datum *values, const bool *nulls);
extern bool writer_is_full(BatchWriter *writer);
extern void writer_send(BatchWriter *writer, Channel *channel);
/* Appends the bytes of the batch that writer_send would send. */
extern void writer_copy(BatchWriter *writer, StringInfo into);
extern void writer_clear(BatchWriter *writer);
extern void writer_destroy(BatchWriter *writer);

#endif

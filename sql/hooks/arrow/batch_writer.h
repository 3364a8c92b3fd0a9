/* What batch_writer.c and appending.c share. */
#ifndef PGLAKE_BATCH_WRITER_H
#define PGLAKE_BATCH_WRITER_H

#include "arrow/arrow.h"

#define FIRST_CAPACITY 16

typedef struct Array Array;
struct Array
{
	AttrNumber	attnum;
	Layout		layout;
	int			width;			/* bytes per value in `data`, if that is fixed */
	int			scale;
	int128		least;
	int128		most;			/* of a decimal: the first value too large */
	int			child_count;
	Array	   *children;

	Oid			type;
	int16		type_length;
	bool		by_value;
	char		align;
	bool		is_vector;		/* pgvector's, as a list of floats */
	bool		is_raw;			/* the varlena's bytes are the stored ones */
	void		(*print) (StringInfo, Datum);	/* if set, quicker than `output` */
	bool		needs_settings;
	FmgrInfo	output;
	TupleDesc	members;

	int64		length;
	int64		capacity;
	bool		has_nulls;
	uint8	   *validity;		/* all ones from `length` on, so only a null touches it */
	int32	   *offsets;
	char	   *data;
	StringInfoData text;		/* the data of strings */
};

/*
 * A column of numbers that are stored as they are. A wide row's Arrays would not fit the processor's
 * cache, so only a null goes by way of the Array, whose length lags behind until the batch is sent.
 */
typedef struct Plain
{
	char	   *data;
	int16		attribute;		/* from 0 */
	int16		column;
	int16		width;
} Plain;

struct BatchWriter
{
	TupleDesc	descriptor;
	bool		clamp;
	bool		is_export;		/* the rows are for a file, not a table */
	int			array_count;
	Array		row;			/* a struct whose children are the columns */
	Plain	   *plain;
	int			plain_count;
	int			plain_bytes;	/* in a row */
	List	   *converted;		/* the Arrays of the other columns */
	Array	   *column;			/* the one being appended to */
	int64		bytes;
	int64		whole_bytes;	/* less than that if an error left part of a row */
	MemoryContext memory;
	MemoryContext row_memory;
};

static inline bool
has_offsets(Array *array)
{
	return array->layout == LAYOUT_STRING || array->layout == LAYOUT_BINARY || array->layout == LAYOUT_LIST;
}

extern void truncate_array(Array *array, int64 length);

#endif

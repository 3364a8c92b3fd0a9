/* From a tuple's values to a writer's Arrow buffers. */
#include "arrow/batch_writer.h"
#include "arrow/decimals.h"
#include "arrow/printing.h"

#include "access/htup_details.h"
#include "catalog/pg_type.h"
#include "mb/pg_wchar.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/date.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#define MAX_BATCH_BYTES (1000 << 20)
#define SHOWN_BYTES 100

static void append(BatchWriter *writer, Array *array, Datum value, bool isnull);

static void
grow(Array *array)
{
	int64		capacity = Max(FIRST_CAPACITY, array->capacity * 2);

	array->validity = repalloc_huge(array->validity, capacity / 8);
	memset(array->validity + array->capacity / 8, 0xFF, (capacity - array->capacity) / 8);
	if (has_offsets(array))
		array->offsets = repalloc_huge(array->offsets, (capacity + 1) * sizeof(int32));
	else if (array->layout != LAYOUT_STRUCT)
		array->data = repalloc_huge(array->data, array->width ? capacity * array->width : capacity / 8);
	array->capacity = capacity;
}

static void
grow_plain_columns(BatchWriter *writer)
{
	int64		capacity = Max(FIRST_CAPACITY, writer->row.capacity * 2);

	for (Plain *plain = writer->plain; plain < writer->plain + writer->plain_count; plain++)
	{
		Array	   *column = &writer->row.children[plain->column];

		if (column->capacity < capacity)
			grow(column);
		plain->data = column->data;
	}
	writer->row.capacity = capacity;
}

static inline void
set_bit(uint8 *bits, int64 index, bool value)
{
	/* Clears the bits above, which may be left from an earlier batch. */
	bits[index >> 3] = (bits[index >> 3] & ((1 << (index & 7)) - 1)) | value << (index & 7);
}

static char *
text_of(Array *array, Datum value)
{
	if (!array->needs_settings)
		return OutputFunctionCall(&array->output, value);

	int			level = use_portable_settings();
	char	   *text = OutputFunctionCall(&array->output, value);

	restore_settings(level);
	return text;
}

/* Returns only if the table has asked for the nearest value, or for NULL where there is none. */
static void
out_of_range(BatchWriter *writer, Array *array, Datum value, bool has_nearest)
{
	Form_pg_attribute column = TupleDescAttr(writer->descriptor, writer->column->attnum - 1);
	bool		can_clamp = has_nearest || array != writer->column || !column->attnotnull;

	if (writer->clamp && can_clamp)
		return;

	char	   *text = OutputFunctionCall(&array->output, value);
	int			shown = pg_mbcliplen(text, strlen(text), SHOWN_BYTES);

	ereport(ERROR,
			errcode(array->type == NUMERICOID ? ERRCODE_NUMERIC_VALUE_OUT_OF_RANGE :
					array->layout == LAYOUT_LIST ? ERRCODE_ARRAY_SUBSCRIPT_ERROR :
					ERRCODE_DATETIME_VALUE_OUT_OF_RANGE),
			errmsg("value \"%.*s%s\" in column \"%s\" is out of range for %s",
				   shown, text, text[shown] ? "..." : "", NameStr(column->attname),
				   writer->is_export ? "a Parquet file" : "an Iceberg table"),
			err_generic_string(PG_DIAG_COLUMN_NAME, NameStr(column->attname)),
			array->layout == LAYOUT_LIST ? errdetail("%s list has one dimension, which starts at 1.",
													 writer->is_export ? "A Parquet" : "An Iceberg") : 0,
			writer->is_export ? errhint("Export a query that replaces the value or casts it to text, or use CSV or JSON.") :
			array->layout == LAYOUT_LIST ? errhint("Add the column to the table's option multidimensional_arrays.") :
			can_clamp ? errhint("Set the table's option out_of_range_values = 'clamp' to store %s instead.",
								has_nearest ? "the nearest value" : "NULL") : 0);
}

static inline int64
integer_of(BatchWriter *writer, Array *array, Datum value)
{
	int128		number;

	switch (array->type)
	{
		case INT2OID:
			return DatumGetInt16(value);
		case INT4OID:
			return DatumGetInt32(value);
		case INT8OID:
			return DatumGetInt64(value);
		case DATEOID:
			number = (int64) DatumGetInt32(value) + EPOCH_DAYS;
			break;
		case TIMEOID:
			number = DatumGetInt64(value);
			break;
		case TIMESTAMPOID:
		case TIMESTAMPTZOID:
			number = (int128) DatumGetInt64(value) + EPOCH_MICROSECONDS;
			break;
		default:
			return DatumGetObjectId(value);
	}
	if (likely(number >= array->least && number <= array->most))
		return number;

	/* The greatest integer and its negative stand for infinity. */
	bool		is_date = array->type == DATEOID;

	if (!writer->clamp && (is_date ? DATE_NOT_FINITE(DatumGetInt32(value)) : TIMESTAMP_NOT_FINITE(DatumGetInt64(value))))
		return (number > 0 ? 1 : -1) * (is_date ? PG_INT32_MAX : PG_INT64_MAX);
	out_of_range(writer, array, value, true);
	return number < array->least ? array->least : array->most;
}

static inline bool
put_decimal(BatchWriter *writer, Array *array, Datum value, char *into)
{
	int128		unscaled = 0;
	bool		fits = likely(decimal_of_numeric(value, array->scale, array->most, &unscaled)) ||
		decimal_of_numeric(DirectFunctionCall2(numeric_round, value, Int32GetDatum(array->scale)),
						   array->scale, array->most, &unscaled);

	if (!fits)
		out_of_range(writer, array, value, false);
	memcpy(into, &unscaled, sizeof(unscaled));
	return fits;
}

static inline void
check_size(BatchWriter *writer, int64 more)
{
	if (unlikely(writer->bytes + more > MAX_BATCH_BYTES))
		ereport(ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
				errmsg("a row of an Iceberg table cannot be larger than %d MB", MAX_BATCH_BYTES >> 20));
}

static inline void
put_bytes(BatchWriter *writer, Array *array, Datum value)
{
	StringInfo	text = &array->text;
	int			start = text->len = array->offsets[array->length];

	if (array->print)
	{
		array->print(text, value);
		check_size(writer, text->len - start);
	}
	else
	{
		const char *bytes;
		int64		length;

		if (array->is_raw)
		{
			struct varlena *raw = (struct varlena *) DatumGetPointer(value);

			if (VARATT_IS_COMPRESSED(raw) || VARATT_IS_EXTERNAL(raw))
				raw = PG_DETOAST_DATUM_PACKED(value);
			bytes = VARDATA_ANY(raw);
			length = VARSIZE_ANY_EXHDR(raw);
		}
		else
		{
			bytes = text_of(array, value);
			bytes = pg_server_to_any(bytes, strlen(bytes), PG_UTF8);
			length = strlen(bytes);
		}
		check_size(writer, length);
		print_bytes(text, bytes, length);
	}
	array->offsets[array->length + 1] = text->len;
	writer->bytes += text->len - start;
}

static void
put_elements(BatchWriter *writer, Array *array, ArrayType *list)
{
	Array	   *element = array->children;
	Datum	   *values;
	bool	   *nulls;
	int			count;

	deconstruct_array(list, ARR_ELEMTYPE(list), element->type_length, element->by_value,
					  element->align, &values, &nulls, &count);
	for (int i = 0; i < count; i++)
	{
		check_size(writer, 0);
		append(writer, element, values[i], nulls[i]);
	}
	array->offsets[array->length + 1] = element->length;
}

static void
put_vector(BatchWriter *writer, Array *array, Datum value)
{
	Array	   *element = array->children;
	int			count;
	const float *numbers = floats_of_vector(value, &count);

	check_size(writer, count * sizeof(float));
	while (element->capacity < element->length + count)
		grow(element);
	memcpy((float *) element->data + element->length, numbers, count * sizeof(float));
	array->offsets[array->length + 1] = element->length += count;
	writer->bytes += count * sizeof(float);
}

static bool
put_list(BatchWriter *writer, Array *array, Datum value)
{
	ArrayType  *list = DatumGetArrayTypeP(value);

	if (ARR_NDIM(list) > 1 || (ARR_NDIM(list) == 1 && ARR_LBOUND(list)[0] != 1))
	{
		out_of_range(writer, array, value, false);
		return false;
	}
	put_elements(writer, array, list);
	return true;
}

static void
append_integers(BatchWriter *writer, Array *array, const int *integers, int count)
{
	Datum		values[MAXDIM];

	for (int i = 0; i < count; i++)
		values[i] = Int32GetDatum(integers[i]);
	append(writer, array, PointerGetDatum(construct_array(values, count, INT4OID, sizeof(int32), true, TYPALIGN_INT)), false);
}

static void
put_shaped_array(BatchWriter *writer, Array *array, Datum value)
{
	ArrayType  *whole = DatumGetArrayTypeP(value);
	Array	   *elements = &array->children[SHAPE_ELEMENTS];

	append_integers(writer, &array->children[SHAPE_DIMENSIONS], ARR_DIMS(whole), ARR_NDIM(whole));
	append_integers(writer, &array->children[SHAPE_LOWER_BOUNDS], ARR_LBOUND(whole), ARR_NDIM(whole));
	if (elements->length == elements->capacity)
		grow(elements);
	put_elements(writer, elements, whole);
	elements->length++;
}

static bool
put_interval(BatchWriter *writer, Array *array, Datum value)
{
	Interval   *interval = DatumGetIntervalP(value);

#if PG_VERSION_NUM >= 170000
	if (INTERVAL_NOT_FINITE(interval))
	{
		out_of_range(writer, array, value, false);
		return false;
	}
#endif
	append(writer, &array->children[0], Int64GetDatum(interval->month), false);
	append(writer, &array->children[1], Int64GetDatum(interval->day), false);
	append(writer, &array->children[2], Int64GetDatum(interval->time), false);
	return true;
}

static void
put_composite(BatchWriter *writer, Array *array, Datum value)
{
	HeapTupleHeader header = DatumGetHeapTupleHeader(value);
	HeapTupleData tuple = {.t_len = HeapTupleHeaderGetDatumLength(header), .t_data = header};
	Datum	   *values = palloc(array->members->natts * sizeof(Datum));
	bool	   *nulls = palloc(array->members->natts);

	heap_deform_tuple(&tuple, array->members, values, nulls);
	for (Array *child = array->children; child < array->children + array->child_count; child++)
		append(writer, child, values[child->attnum - 1], nulls[child->attnum - 1]);
}

static void
put_null(BatchWriter *writer, Array *array)
{
	if (has_offsets(array))
		array->offsets[array->length + 1] = array->offsets[array->length];
	else if (array->layout == LAYOUT_STRUCT)
		for (int i = 0; i < array->child_count; i++)
			append(writer, &array->children[i], 0, true);
	else if (array->layout == LAYOUT_BOOL)
		set_bit((uint8 *) array->data, array->length, false);
	else
		memset(array->data + array->length * array->width, 0, array->width);
	array->has_nulls = true;
	array->validity[array->length >> 3] &= ~(1 << (array->length & 7));
}

/* False if the value is stored as NULL. */
static pg_attribute_always_inline bool
put_value(BatchWriter *writer, Array *array, Datum value)
{
	int64		index = array->length;

	switch (array->layout)
	{
		case LAYOUT_BOOL:
			set_bit((uint8 *) array->data, index, DatumGetBool(value));
			break;
		case LAYOUT_INT32:
			((int32 *) array->data)[index] = integer_of(writer, array, value);
			break;
		case LAYOUT_INT64:
			((int64 *) array->data)[index] = integer_of(writer, array, value);
			break;
		case LAYOUT_FLOAT32:
			((float *) array->data)[index] = DatumGetFloat4(value);
			break;
		case LAYOUT_FLOAT64:
			if (array->type == NUMERICOID)
				value = DirectFunctionCall1(numeric_float8, value);
			((double *) array->data)[index] = DatumGetFloat8(value);
			break;
		case LAYOUT_DECIMAL128:
			return put_decimal(writer, array, value, array->data + 16 * index);
		case LAYOUT_BYTES16:
			memcpy(array->data + 16 * index, DatumGetPointer(value), 16);
			break;
		case LAYOUT_STRING:
		case LAYOUT_BINARY:
			put_bytes(writer, array, value);
			break;
		case LAYOUT_LIST:
			if (!array->is_vector)
				return put_list(writer, array, value);
			put_vector(writer, array, value);
			break;
		case LAYOUT_STRUCT:
			if (array->type == INTERVALOID)
				return put_interval(writer, array, value);
			(array->members ? put_composite : put_shaped_array) (writer, array, value);
			break;
		default:
			elog(ERROR, "layout %d cannot be written", array->layout);
	}
	return true;
}

static pg_attribute_always_inline void
append_inline(BatchWriter *writer, Array *array, Datum value, bool isnull)
{
	if (unlikely(array->length == array->capacity))
		grow(array);

	if (isnull || !put_value(writer, array, value))
		put_null(writer, array);
	array->length++;
	writer->bytes += Max(array->width, 4);
}

static void
append(BatchWriter *writer, Array *array, Datum value, bool isnull)
{
	append_inline(writer, array, value, isnull);
}

static inline void
append_plain(BatchWriter *writer, const Datum *values, const bool *nulls)
{
	int64		index = writer->row.length;
	Plain	   *end = writer->plain + writer->plain_count;

	if (unlikely(index == writer->row.capacity))
		grow_plain_columns(writer);
	writer->bytes += writer->plain_bytes;
	for (Plain *plain = writer->plain; plain < end; plain++)
	{
		if (nulls[plain->attribute])
		{
			Array	   *column = &writer->row.children[plain->column];

			column->length = index;
			put_null(writer, column);
			column->length++;
		}
		else if (plain->width == sizeof(int32))
			((int32 *) plain->data)[index] = DatumGetInt32(values[plain->attribute]);
		else
			((int64 *) plain->data)[index] = DatumGetInt64(values[plain->attribute]);
	}
}

void
writer_append(BatchWriter *writer, const Datum *values, const bool *nulls)
{
	Array	   *row = &writer->row;
	ListCell   *cell;
	MemoryContext outer = MemoryContextSwitchTo(writer->row_memory);

	if (unlikely(writer->bytes != writer->whole_bytes))
		truncate_array(row, row->length);
	writer->bytes = writer->whole_bytes + 1;	/* so that rows without columns fill a batch too */
	append_plain(writer, values, nulls);
	foreach(cell, writer->converted)
	{
		Array	   *column = writer->column = lfirst(cell);

		append_inline(writer, column, values[column->attnum - 1], nulls[column->attnum - 1]);
	}
	writer->whole_bytes = writer->bytes;
	row->length++;
	MemoryContextSwitchTo(outer);
	MemoryContextReset(writer->row_memory);
}

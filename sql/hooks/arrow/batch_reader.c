/* From Arrow buffers to tuples. */
#include "arrow/arrow.h"
#include "arrow/decimals.h"

#include "access/htup_details.h"
#include "access/sysattr.h"
#include "catalog/pg_proc.h"
#include "catalog/pg_type.h"
#include "common/shortest_dec.h"
#include "funcapi.h"
#include "mb/pg_wchar.h"
#include "parser/parse_coerce.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/date.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"
#include "utils/typcache.h"

#define ROOM_BYTES 64

typedef struct Array Array;
struct Array
{
	/* For a column's value in the current row, which then needs no allocation; NULL if nested. */
	struct varlena *room;

	/* The Postgres type that values become. */
	Oid			type;
	int16		length;
	bool		by_value;
	char		align;
	bool		is_text;
	bool		needs_settings;
	FmgrInfo	input;
	Oid			input_parameter;
	QuickInput	quick_input;	/* NULL if the type has none */
	Oid			element_type;	/* as declared, which may be a domain */
	TupleDesc	members;
	int			child_count;
	Array	   *children;
	Array	   *shape;			/* of an array type: its children if it comes as a struct */

	/* The current batch. */
	Layout		layout;
	int			scale;
	const uint8 *validity;
	const int32 *offsets;
	const char *data;
	bool		needs_check;	/* its strings may be ones that the database cannot hold */
	const char *parsing;		/* while the type's input function runs */
};

struct BatchReader
{
	int			count;
	AttrNumber *attnums;
	Array	   *columns;
	int64		rows;
	int64		next;
	MemoryContext row_memory;
};

static Datum value_at(Array *array, int64 index, bool *isnull);

static void
prepare_shape(Array *array)
{
	array->shape = palloc0(SHAPE_MEMBERS * sizeof(Array));
	for (int i = 0; i < SHAPE_MEMBERS; i++)
	{
		array->shape[i].child_count = 1;
		array->shape[i].children = i == SHAPE_ELEMENTS ? array->children : palloc0(sizeof(Array));
		if (i != SHAPE_ELEMENTS)
			array->shape[i].children->type = INT4OID;
	}
}

static void
prepare(Array *array, Oid declared)
{
	Oid			type = getBaseType(declared);
	Oid			input;

	array->type = type;
	array->is_text = type == TEXTOID || type == VARCHAROID || type == BPCHAROID || type == JSONOID;
	get_typlenbyvalalign(type, &array->length, &array->by_value, &array->align);
	getTypeInputInfo(type, &input, &array->input_parameter);
	fmgr_info(input, &array->input);
	array->needs_settings = !text_ignores_settings(type) && func_volatile(input) != PROVOLATILE_IMMUTABLE;
	array->quick_input = type == JSONBOID ? quick_jsonb : is_vector_input(input) ? quick_vector : NULL;

	array->element_type = get_element_type(type);
	if (OidIsValid(array->element_type) || type == INTERVALOID)
	{
		array->child_count = type == INTERVALOID ? 3 : 1;
		array->children = palloc0(array->child_count * sizeof(Array));
		for (int i = 0; i < array->child_count; i++)
			prepare(&array->children[i], type == INTERVALOID ? INT8OID : array->element_type);
		if (type != INTERVALOID)
			prepare_shape(array);
	}
	else if (array->quick_input == quick_vector)
	{
		array->child_count = 1;
		prepare(array->children = palloc0(sizeof(Array)), FLOAT4OID);
	}
	else if (get_typtype(type) == TYPTYPE_COMPOSITE)
	{
		array->members = lookup_rowtype_tupdesc_copy(type, -1);
		array->children = palloc0(array->members->natts * sizeof(Array));
		for (int i = 0; i < array->members->natts; i++)
			if (!TupleDescAttr(array->members, i)->attisdropped)
				prepare(&array->children[array->child_count++], TupleDescAttr(array->members, i)->atttypid);
	}
}

BatchReader *
reader_create(TupleDesc descriptor, List *attnums)
{
	BatchReader *reader = palloc0(sizeof(BatchReader));

	reader->count = list_length(attnums);
	reader->attnums = palloc(reader->count * sizeof(AttrNumber));
	reader->columns = palloc0(reader->count * sizeof(Array));
	reader->row_memory = AllocSetContextCreate(CurrentMemoryContext, "pglake row", ALLOCSET_DEFAULT_SIZES);
	for (int i = 0; i < reader->count; i++)
	{
		AttrNumber	attnum = reader->attnums[i] = list_nth_int(attnums, i);

		reader->columns[i].room = palloc(ROOM_BYTES);
		prepare(&reader->columns[i], attnum > 0 ? TupleDescAttr(descriptor, attnum - 1)->atttypid : INT8OID);
	}
	return reader;
}

static void
report_mismatch(Array *array)
{
	elog(ERROR, "the pglake sidecar sent layout %d for type %s", array->layout, format_type_be(array->type));
}

/* Recoding also refuses a zero byte. */
static inline bool
needs_recoding(const char *bytes, int64 size)
{
	return GetDatabaseEncoding() != PG_UTF8 || memchr(bytes, '\0', size);
}

static void
attach(Array *array, const ArrayHeader **next, const char **buffer, bool reads_all)
{
	const ArrayHeader *header = (*next)++;

	array->layout = header->layout;
	array->scale = header->parameter;
	array->validity = header->validity_size ? (const uint8 *) *buffer : NULL;
	*buffer += TYPEALIGN(8, header->validity_size);
	array->offsets = (const int32 *) *buffer;
	*buffer += TYPEALIGN(8, header->offsets_size);
	array->data = *buffer;
	*buffer += TYPEALIGN(8, header->data_size);
	array->needs_check = array->layout == LAYOUT_STRING &&
		(!reads_all || needs_recoding(array->data, header->data_size));

	if (array->layout != LAYOUT_LIST && array->layout != LAYOUT_STRUCT)
		return;

	bool		is_shaped = array->shape && array->layout == LAYOUT_STRUCT;

	if (header->parameter != (is_shaped ? SHAPE_MEMBERS : array->child_count))
		report_mismatch(array);
	for (int i = 0; i < header->parameter; i++)
		attach(is_shaped ? &array->shape[i] : &array->children[i], next, buffer, reads_all);
}

static void
load(BatchReader *reader, StringInfo batch, bool reads_all)
{
	const BatchHeader *header = (const BatchHeader *) batch->data;
	const ArrayHeader *next = (const ArrayHeader *) (header + 1);
	const ArrayHeader *end = next + header->arrays;
	const char *buffer = (const char *) end;

	for (int i = 0; i < reader->count; i++)
	{
		if (next >= end)
			elog(ERROR, "the pglake sidecar sent too few columns");
		attach(&reader->columns[i], &next, &buffer, reads_all);
	}
	reader->rows = header->rows;
}

void
reader_load(BatchReader *reader, StringInfo batch)
{
	load(reader, batch, true);
	reader->next = 0;
}

void
reader_load_row(BatchReader *reader, StringInfo batch, int64 row)
{
	load(reader, batch, false);
	reader->next = row;
}

static inline struct varlena *
allocate(Array *array, Size size)
{
	return array->room && size <= ROOM_BYTES ? array->room : palloc(size);
}

static pg_attribute_always_inline Datum
from_integer(Array *array, int128 value)
{
	switch (array->type)
	{
		case INT2OID:
			if (value == (int16) value)
				return Int16GetDatum(value);
			break;
		case INT4OID:
			if (value == (int32) value)
				return Int32GetDatum(value);
			break;
		case INT8OID:
		case TIMEOID:
			if (value == (int64) value)
				return Int64GetDatum(value);
			break;
		case DATEOID:
			if (IS_VALID_DATE(value - EPOCH_DAYS))
				return Int32GetDatum(value - EPOCH_DAYS);
			if (value >= PG_INT32_MAX || value <= -PG_INT32_MAX)
				return Int32GetDatum(value > 0 ? DATEVAL_NOEND : DATEVAL_NOBEGIN);
			break;
		case TIMESTAMPOID:
		case TIMESTAMPTZOID:
			if (value >= PG_INT64_MAX || value <= -PG_INT64_MAX)
				return Int64GetDatum(value > 0 ? DT_NOEND : DT_NOBEGIN);
			if (IS_VALID_TIMESTAMP(value - EPOCH_MICROSECONDS))
				return Int64GetDatum(value - EPOCH_MICROSECONDS);
			break;
		case NUMERICOID:
			return numeric_of_decimal(value, 0, allocate(array, NUMERIC_BYTES));
		case FLOAT4OID:
			return Float4GetDatum(value);
		case FLOAT8OID:
			return Float8GetDatum(value);
		default:
			if (!array->by_value || array->length != sizeof(Oid))
				report_mismatch(array);
			return ObjectIdGetDatum(value);
	}
	ereport(ERROR,
			errcode(TypeCategory(array->type) == TYPCATEGORY_DATETIME ?
					ERRCODE_DATETIME_VALUE_OUT_OF_RANGE : ERRCODE_NUMERIC_VALUE_OUT_OF_RANGE),
			errmsg("%s out of range", format_type_be(array->type)));
}

static Datum
from_text(Array *array, char *text)
{
	int			level = array->needs_settings ? use_portable_settings() : 0;

	array->parsing = text;

	Datum		value = InputFunctionCall(&array->input, text, array->input_parameter, -1);

	array->parsing = NULL;
	if (array->needs_settings)
		restore_settings(level);
	return value;
}

static Datum
from_float(Array *array, double value)
{
	if (array->type == FLOAT8OID)
		return Float8GetDatum(value);
	if (array->type == FLOAT4OID)
		return Float4GetDatum(value);
	return from_text(array, double_to_shortest_decimal(value));
}

static inline Datum
from_bytes(Array *array, int64 index)
{
	const char *bytes = array->data + array->offsets[index];
	int			length = array->offsets[index + 1] - array->offsets[index];

	if (array->layout == LAYOUT_BINARY)
	{
		if (array->type != BYTEAOID)
			report_mismatch(array);
	}
	else if (unlikely(array->needs_check) && needs_recoding(bytes, length))
	{
		char	   *recoded = pg_any_to_server(bytes, length, PG_UTF8);

		return from_text(array, recoded == bytes ? pnstrdup(bytes, length) : recoded);
	}
	else if (!array->is_text)
	{
		struct varlena *quick = array->quick_input ? array->quick_input(bytes, length) : NULL;

		return quick ? PointerGetDatum(quick) : from_text(array, pnstrdup(bytes, length));
	}

	struct varlena *value = allocate(array, VARHDRSZ + length);

	SET_VARSIZE(value, VARHDRSZ + length);
	memcpy(VARDATA(value), bytes, length);
	return PointerGetDatum(value);
}

static inline int
list_size(Array *list, int64 index)
{
	return list->offsets[index + 1] - list->offsets[index];
}

static Datum
from_elements(Array *array, Array *list, int64 index, int rank, int *dimensions, int *lower_bounds)
{
	Array	   *element = list->children;
	int			count = list_size(list, index);
	Datum	   *values = palloc(count * sizeof(Datum));
	bool	   *nulls = palloc(count);

	for (int i = 0; i < count; i++)
		values[i] = value_at(element, list->offsets[index] + i, &nulls[i]);
	return PointerGetDatum(construct_md_array(values, nulls, rank, dimensions, lower_bounds,
											  array->element_type, element->length,
											  element->by_value, element->align));
}

static Datum
from_floats(Array *array, int64 index)
{
	Array	   *element = array->children;
	int			start = array->offsets[index];
	int			count = list_size(array, index);
	bool		has_nulls = false;

	if (element->layout != LAYOUT_FLOAT32)
		report_mismatch(array);
	for (int i = 0; element->validity && i < count && !has_nulls; i++)
		value_at(element, start + i, &has_nulls);

	struct varlena *vector = has_nulls ? NULL : vector_of_floats((const float *) element->data + start, count);

	/* Another engine may have written it. */
	if (!vector)
		ereport(ERROR, errcode(ERRCODE_DATA_EXCEPTION),
				errmsg("a stored list of floats is not a vector"),
				errdetail("It is empty or too long, or has a number that is null, NaN or infinite."));
	return PointerGetDatum(vector);
}

static Datum
from_list(Array *array, int64 index)
{
	if (array->quick_input == quick_vector)
		return from_floats(array, index);
	return from_elements(array, array, index, 1, (int[]) {list_size(array, index)}, (int[]) {1});
}

/* False unless the list has this many integers. */
static bool
read_integers(Array *list, int64 index, int *integers, int count)
{
	bool		is_faulty = list_size(list, index) != count;

	for (int i = 0; i < count && !is_faulty; i++)
		integers[i] = DatumGetInt32(value_at(list->children, list->offsets[index] + i, &is_faulty));
	return !is_faulty;
}

static Datum
from_shaped_array(Array *array, int64 index)
{
	Array	   *shape = array->shape;
	int			rank = list_size(&shape[SHAPE_DIMENSIONS], index);
	int			dimensions[MAXDIM];
	int			lower_bounds[MAXDIM];

	/* Another engine may have written it. */
	if (rank > MAXDIM || !read_integers(&shape[SHAPE_DIMENSIONS], index, dimensions, rank) ||
		!read_integers(&shape[SHAPE_LOWER_BOUNDS], index, lower_bounds, rank) ||
		ArrayGetNItems(rank, dimensions) != list_size(&shape[SHAPE_ELEMENTS], index))
		ereport(ERROR, errcode(ERRCODE_ARRAY_SUBSCRIPT_ERROR),
				errmsg("the dimensions, lower bounds and elements of a stored array do not match"));
	return from_elements(array, &shape[SHAPE_ELEMENTS], index, rank, dimensions, lower_bounds);
}

static Datum
from_struct(Array *array, int64 index)
{
	if (array->shape)
		return from_shaped_array(array, index);
	if (array->type == INTERVALOID)
	{
		Interval   *interval = palloc(sizeof(Interval));
		bool		isnull;

		interval->month = DatumGetInt64(value_at(&array->children[0], index, &isnull));
		interval->day = DatumGetInt64(value_at(&array->children[1], index, &isnull));
		interval->time = DatumGetInt64(value_at(&array->children[2], index, &isnull));
		return IntervalPGetDatum(interval);
	}
	if (!array->members)
		report_mismatch(array);

	Datum	   *values = palloc0(array->members->natts * sizeof(Datum));
	bool	   *nulls = palloc(array->members->natts);
	Array	   *child = array->children;

	for (int i = 0; i < array->members->natts; i++)
		if (!(nulls[i] = TupleDescAttr(array->members, i)->attisdropped))
			values[i] = value_at(child++, index, &nulls[i]);
	return HeapTupleGetDatum(heap_form_tuple(array->members, values, nulls));
}

static Datum
from_sixteen_bytes(Array *array, const char *bytes)
{
	if (array->type != (array->layout == LAYOUT_INTERVAL ? INTERVALOID : UUIDOID))
		report_mismatch(array);
	if (array->type == UUIDOID)
		return PointerGetDatum(memcpy(palloc(16), bytes, 16));

	Interval   *interval = palloc(sizeof(Interval));

	interval->month = ((const int32 *) bytes)[0];
	interval->day = ((const int32 *) bytes)[1];
	interval->time = ((const int64 *) bytes)[1] / 1000;
	return IntervalPGetDatum(interval);
}

static inline bool
bit_at(const uint8 *bits, int64 index)
{
	return bits[index >> 3] >> (index & 7) & 1;
}

static pg_attribute_always_inline Datum
convert(Array *array, int64 index, bool *isnull)
{
	int128		decimal;

	if ((*isnull = array->validity && !bit_at(array->validity, index)))
		return 0;
	switch (array->layout)
	{
		case LAYOUT_BOOL:
			if (array->type == BOOLOID)
				return BoolGetDatum(bit_at((const uint8 *) array->data, index));
			break;
		case LAYOUT_INT16:
			return from_integer(array, ((const int16 *) array->data)[index]);
		case LAYOUT_INT32:
			return from_integer(array, ((const int32 *) array->data)[index]);
		case LAYOUT_INT64:
			return from_integer(array, ((const int64 *) array->data)[index]);
		case LAYOUT_FLOAT32:
			return from_float(array, ((const float *) array->data)[index]);
		case LAYOUT_FLOAT64:
			return from_float(array, ((const double *) array->data)[index]);
		case LAYOUT_DECIMAL128:
			memcpy(&decimal, array->data + 16 * index, 16);
			if (array->type == NUMERICOID)
				return numeric_of_decimal(decimal, array->scale, allocate(array, NUMERIC_BYTES));
			if (array->scale == 0)
				return from_integer(array, decimal);
			break;
		case LAYOUT_BYTES16:
		case LAYOUT_INTERVAL:
			return from_sixteen_bytes(array, array->data + 16 * index);
		case LAYOUT_STRING:
		case LAYOUT_BINARY:
			return from_bytes(array, index);
		case LAYOUT_LIST:
			return from_list(array, index);
		case LAYOUT_STRUCT:
			return from_struct(array, index);
	}
	report_mismatch(array);
	return 0;
}

const char *
reader_refused_text(BatchReader *reader)
{
	for (int i = 0; i < reader->count; i++)
		if (reader->columns[i].parsing)
			return reader->columns[i].parsing;
	return NULL;
}

static Datum
value_at(Array *array, int64 index, bool *isnull)
{
	return convert(array, index, isnull);
}

bool
reader_next(BatchReader *reader, TupleTableSlot *slot)
{
	ExecClearTuple(slot);
	if (reader->next >= reader->rows)
		return false;
	MemoryContextReset(reader->row_memory);

	MemoryContext outer = MemoryContextSwitchTo(reader->row_memory);
	int64		row = reader->next++;

	memset(slot->tts_isnull, true, slot->tts_tupleDescriptor->natts);
	for (int i = 0; i < reader->count; i++)
	{
		AttrNumber	attnum = reader->attnums[i];
		bool		isnull;
		Datum		value = convert(&reader->columns[i], row, &isnull);

		if (attnum > 0)
		{
			slot->tts_values[attnum - 1] = value;
			slot->tts_isnull[attnum - 1] = isnull;
		}
		else if (!isnull)
			tid_of_row(&slot->tts_tid, DatumGetInt64(value));
	}
	MemoryContextSwitchTo(outer);
	ExecStoreVirtualTuple(slot);
	return true;
}

/* A writer's life: its arrays are laid out from a spec, sent as a batch, and emptied. */
#include "arrow/batch_writer.h"
#include "arrow/printing.h"

#include "catalog/pg_type.h"
#include "mb/pg_wchar.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/typcache.h"

#define FULL_BYTES (2 << 20)

static const int widths[] = {
	[LAYOUT_INT32] = 4, [LAYOUT_INT64] = 8, [LAYOUT_FLOAT32] = 4, [LAYOUT_FLOAT64] = 8,
	[LAYOUT_DECIMAL128] = 16, [LAYOUT_BYTES16] = 16, [LAYOUT_INTERVAL] = 0
};

static int64
next_number(char **spec)
{
	return strtoi64(*spec, spec, 10);
}

static Oid
member_type(Array *parent, AttrNumber attnum)
{
	if (parent->members)
		return TupleDescAttr(parent->members, attnum - 1)->atttypid;
	if (parent->layout == LAYOUT_LIST)
		return parent->is_vector ? FLOAT4OID : get_element_type(parent->type);
	if (parent->type == INTERVALOID)
		return INT8OID;
	return attnum - 1 == SHAPE_ELEMENTS ? parent->type : INT4ARRAYOID;
}

/* A child is: attnum, layout, least, most (of a decimal: precision, scale), then its children. */
static void
prepare_children(BatchWriter *writer, Array *parent, char **spec)
{
	parent->child_count = next_number(spec);
	parent->children = palloc0(parent->child_count * sizeof(Array));
	writer->array_count += parent->child_count;
	for (Array *array = parent->children; array < parent->children + parent->child_count; array++)
	{
		Oid			output;
		bool		varlena;

		array->attnum = next_number(spec);
		array->layout = next_number(spec);
		array->least = next_number(spec);
		array->most = next_number(spec);
		array->width = widths[array->layout];
		if (array->layout == LAYOUT_DECIMAL128)
		{
			array->scale = array->most;
			for (array->most = 1; array->least > 0; array->least--)
				array->most *= 10;
		}

		Oid			type = array->type = getBaseType(member_type(parent, array->attnum));

		get_typlenbyvalalign(type, &array->type_length, &array->by_value, &array->align);
		getTypeOutputInfo(type, &output, &varlena);
		fmgr_info(output, &array->output);
		array->is_vector = array->layout == LAYOUT_LIST && !type_is_array(type);
		array->needs_settings = !text_ignores_settings(type);
		array->is_raw = array->layout == LAYOUT_BINARY || (GetDatabaseEncoding() == PG_UTF8 &&
			(type == TEXTOID || type == VARCHAROID || type == BPCHAROID || type == JSONOID));
		if (array->layout == LAYOUT_STRING)
			array->print = type == NUMERICOID ? print_numeric :
				type == JSONBOID && GetDatabaseEncoding() == PG_UTF8 ? print_jsonb : NULL;
		if (array->layout == LAYOUT_STRUCT && type_is_rowtype(type))
			array->members = lookup_rowtype_tupdesc_copy(type, -1);
		array->validity = palloc(0);
		array->offsets = palloc0(sizeof(int32));
		array->data = palloc(0);
		array->text = (StringInfoData) {.data = palloc(FIRST_CAPACITY), .maxlen = FIRST_CAPACITY};
		prepare_children(writer, array, spec);
	}
}

static void
find_plain_columns(BatchWriter *writer)
{
	writer->plain = palloc(writer->row.child_count * sizeof(Plain));
	for (int i = 0; i < writer->row.child_count; i++)
	{
		Array	   *column = &writer->row.children[i];
		Oid			type = column->type;

		if (column->by_value && column->width == column->type_length &&
			(type == INT4OID || type == INT8OID || type == FLOAT4OID || type == FLOAT8OID))
		{
			writer->plain[writer->plain_count++] = (Plain) {NULL, column->attnum - 1, i, column->width};
			writer->plain_bytes += column->width;
		}
		else
			writer->converted = lappend(writer->converted, column);
	}
}

BatchWriter *
writer_create(TupleDesc descriptor, const char *spec)
{
	MemoryContext memory = AllocSetContextCreate(CurrentMemoryContext, "pglake batch", ALLOCSET_START_SMALL_SIZES);
	MemoryContext outer = MemoryContextSwitchTo(memory);
	BatchWriter *writer = palloc0(sizeof(BatchWriter));
	char	   *rest = unconstify(char *, spec);

	writer->memory = memory;
	writer->row_memory = AllocSetContextCreate(memory, "pglake row", ALLOCSET_START_SMALL_SIZES);
	writer->descriptor = CreateTupleDescCopyConstr(descriptor);
	writer->row = (Array) {.layout = LAYOUT_STRUCT, .members = writer->descriptor};
	writer->clamp = next_number(&rest);
	prepare_children(writer, &writer->row, &rest);
	find_plain_columns(writer);
	MemoryContextSwitchTo(outer);
	return writer;
}

void
writer_set_export(BatchWriter *writer)
{
	writer->is_export = true;
}

void
writer_destroy(BatchWriter *writer)
{
	MemoryContextDelete(writer->memory);
}

void
truncate_array(Array *array, int64 length)
{
	for (int64 index = length; array->has_nulls && index < array->length; index = (index | 7) + 1)
		array->validity[index >> 3] |= 0xFF << (index & 7);
	array->length = length;
	array->has_nulls &= length > 0;
	for (int i = 0; i < array->child_count; i++)
		truncate_array(&array->children[i], array->layout == LAYOUT_LIST ? array->offsets[length] : length);
}

bool
writer_is_full(BatchWriter *writer)
{
	return writer->whole_bytes >= Max(FULL_BYTES, writer->array_count * (FULL_BYTES / 64));
}

static void
add_buffer(struct iovec **piece, void *data, int64 size)
{
	static char padding[8];

	*(*piece)++ = (struct iovec) {data, size};
	*(*piece)++ = (struct iovec) {padding, TYPEALIGN(8, size) - size};
}

static void
describe_children(Array *parent, ArrayHeader **next, struct iovec **piece)
{
	for (Array *array = parent->children; array < parent->children + parent->child_count; array++)
	{
		ArrayHeader *header = (*next)++;
		int64		bitmap_size = (array->length + 7) / 8;

		*header = (ArrayHeader) {
			.layout = array->layout,
			.parameter = array->child_count ? array->child_count : array->scale,
			.length = array->length,
			.validity_size = array->has_nulls ? bitmap_size : 0,
			.offsets_size = has_offsets(array) ? (array->length + 1) * sizeof(int32) : 0,
			.data_size = array->layout == LAYOUT_BOOL ? bitmap_size :
			has_offsets(array) && !array->child_count ? array->offsets[array->length] :
			array->length * array->width,
		};
		add_buffer(piece, array->validity, header->validity_size);
		add_buffer(piece, array->offsets, header->offsets_size);
		add_buffer(piece, has_offsets(array) ? array->text.data : array->data, header->data_size);
		describe_children(array, next, piece);
	}
}

/* One allocation, with the headers at its end. The first piece is left for a frame's header. */
static struct iovec *
pieces_of(BatchWriter *writer, int *count)
{
	Size		headers_size = sizeof(BatchHeader) + writer->array_count * sizeof(ArrayHeader);

	*count = 2 + 6 * writer->array_count;

	struct iovec *pieces = palloc(*count * sizeof(struct iovec) + headers_size);
	BatchHeader *header = (BatchHeader *) (pieces + *count);
	ArrayHeader *next = (ArrayHeader *) (header + 1);
	struct iovec *piece = pieces + 2;

	truncate_array(&writer->row, writer->row.length);
	*header = (BatchHeader) {writer->row.length, writer->array_count};
	pieces[1] = (struct iovec) {header, headers_size};
	describe_children(&writer->row, &next, &piece);
	return pieces;
}

void
writer_send(BatchWriter *writer, Channel *channel)
{
	int			count;
	struct iovec *pieces = pieces_of(writer, &count);

	channel_send_pieces(channel, FRAME_BATCH, pieces, count);
	pfree(pieces);
}

void
writer_copy(BatchWriter *writer, StringInfo into)
{
	int			count;
	struct iovec *pieces = pieces_of(writer, &count);

	for (int i = 1; i < count; i++)
		appendBinaryStringInfo(into, pieces[i].iov_base, pieces[i].iov_len);
	pfree(pieces);
}

void
writer_clear(BatchWriter *writer)
{
	truncate_array(&writer->row, 0);
	writer->bytes = writer->whole_bytes = 0;
}

/* Sets of rows in memory: as spans, or as a bitmap for each chunk. */
#include "rows/rows.h"

#include "utils/memutils.h"

Span
span_of(int64 first, int count)
{
	return (Span) {first, NO_SUCCESSOR, count, LockTupleExclusive};
}

static bool
continues(const Span *span, const Span *next)
{
	return next->first == span->first + span->count && next->mode == span->mode &&
		next->successor == (span->successor < 0 ? span->successor : span->successor + span->count) &&
		next->count <= PG_INT32_MAX - span->count;
}

void
add_span(Spans *spans, Span span)
{
	if (spans->count && continues(&spans->items[spans->count - 1], &span))
	{
		spans->items[spans->count - 1].count += span.count;
		return;
	}
	if (spans->count == spans->capacity)
	{
		Size		size = (2 * (Size) spans->count + 4) * sizeof(Span);

		spans->items = spans->items ? repalloc_huge(spans->items, size) :
			MemoryContextAlloc(spans->memory ? spans->memory : CurrentMemoryContext, size);
		spans->capacity = size / sizeof(Span);
	}
	spans->items[spans->count++] = span;
}

#define ST_SORT sort_by_first
#define ST_ELEMENT_TYPE Span
#define ST_COMPARE(a, b) (((a)->first > (b)->first) - ((a)->first < (b)->first))
#define ST_SCOPE static
#define ST_DEFINE
#include "lib/sort_template.h"

/* And joins those that follow one another. */
void
sort_spans(Spans *spans)
{
	int			count = spans->count;

	sort_by_first(spans->items, count);
	spans->count = 0;
	for (int i = 0; i < count; i++)
		add_span(spans, spans->items[i]);
}

bool
sorted_spans_have(Spans *spans, int64 row)
{
	int			low = 0,
				high = spans->count;

	while (low < high)
	{
		int			middle = low + (high - low) / 2;

		if (spans->items[middle].first + spans->items[middle].count <= row)
			low = middle + 1;
		else
			high = middle;
	}
	return low < spans->count && spans->items[low].first <= row;
}

HTAB *
new_row_set(void)
{
	HASHCTL		options = {.keysize = sizeof(int64), .entrysize = sizeof(Chunk), .hcxt = CurrentMemoryContext};

	return hash_create("pglake rows", 8, &options, HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
}

Bits *
bits_in(HTAB *set, int64 number)
{
	bool		found;
	Chunk	   *chunk = hash_search(set, &number, HASH_ENTER, &found);

	if (!found)
		*chunk = (Chunk) {number};
	return &chunk->rows;
}

void
add_to_set(HTAB *set, const Span *spans, int count)
{
	Bits	   *bits = NULL;
	int64		chunk = -1;

	for (const Span *span = spans; span < spans + count; span++)
		for (int64 row = span->first; row < span->first + span->count; row++)
		{
			if (row / CHUNK_ROWS != chunk)
				bits = bits_in(set, chunk = row / CHUNK_ROWS);
			set_bit(bits, row);
		}
}

bool
set_has(HTAB *set, int64 row)
{
	int64		number = row / CHUNK_ROWS;
	Chunk	   *chunk = hash_search(set, &number, HASH_FIND, NULL);

	return chunk && has_bit(&chunk->rows, row);
}

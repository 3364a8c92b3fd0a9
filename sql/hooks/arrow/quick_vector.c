/*
 * pgvector's `vector` from its numbers or its text. Its own input function calls strtof for each
 * number, which takes a hundred times as long as a distance does. Whatever is unusual or wrong is
 * left to that function.
 */
#include "arrow/arrow.h"

#include <math.h>

#include "catalog/pg_proc.h"
#include "utils/builtins.h"
#include "utils/syscache.h"

#define MOST_DIMENSIONS 16000
#define MOST_DIGITS 15			/* a double holds so many exactly */

/* As stored on disk, so it cannot change. */
typedef struct Vector
{
	int32		header;
	int16		dimensions;
	int16		unused;
	float		numbers[FLEXIBLE_ARRAY_MEMBER];
} Vector;

static const double powers[MOST_DIGITS + 1] = {
	1e0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15
};

static bool
has_text(HeapTuple function, AttrNumber column, const char *wanted)
{
	bool		isnull;
	Datum		value = SysCacheGetAttr(PROCOID, function, column, &isnull);

	return !isnull && strcmp(TextDatumGetCString(value), wanted) == 0;
}

bool
is_vector_input(Oid input)
{
	HeapTuple	function = SearchSysCache1(PROCOID, ObjectIdGetDatum(input));

	if (!HeapTupleIsValid(function))
		elog(ERROR, "cache lookup failed for function %u", input);

	bool		result = has_text(function, Anum_pg_proc_prosrc, "vector_in") &&
		has_text(function, Anum_pg_proc_probin, "$libdir/vector");

	ReleaseSysCache(function);
	return result;
}

static Vector *
finished(Vector *vector, int count)
{
	SET_VARSIZE(vector, offsetof(Vector, numbers) + count * sizeof(float));
	vector->dimensions = count;
	vector->unused = 0;
	return vector;
}

struct varlena *
vector_of_floats(const float *numbers, int count)
{
	bool		is_valid = count > 0 && count <= MOST_DIMENSIONS;

	for (int i = 0; i < count; i++)
		is_valid &= isfinite(numbers[i]) != 0;
	if (!is_valid)
		return NULL;

	Vector	   *vector = palloc(offsetof(Vector, numbers) + count * sizeof(float));

	memcpy(vector->numbers, numbers, count * sizeof(float));
	return (struct varlena *) finished(vector, count);
}

const float *
floats_of_vector(Datum value, int *count)
{
	Vector	   *vector = (Vector *) PG_DETOAST_DATUM(value);

	*count = vector->dimensions;
	return vector->numbers;
}

static inline const char *
read_digits(const char *at, uint64 *number)
{
	for (; *at >= '0' && *at <= '9'; at++)
		*number = *number * 10 + (*at - '0');
	return at;
}

/* Returns the end of the number, or NULL. Something that is no part of a number must follow. */
static inline const char *
read_float(const char *text, float *result)
{
	const char *start = text + (*text == '-');
	uint64		digits = 0;
	const char *point = read_digits(start, &digits);
	const char *end = *point == '.' ? read_digits(point + 1, &digits) : point;

	if (point == start)
		return NULL;
	if (*end != 'e' && end - start <= MOST_DIGITS)
	{
		double		exact = (double) digits / powers[end == point ? 0 : end - point - 1];
		uint64		bits;

		/* Rounding twice goes wrong only if the first lands halfway between two floats. */
		memcpy(&bits, &exact, sizeof(bits));
		if ((bits & 0x1FFFFFFF) != 0x10000000)
		{
			*result = copysignf((float) exact, (float) (text - start));
			return end;
		}
	}
	errno = 0;
	*result = strtof(text, (char **) &end);
	return errno ? NULL : end;
}

struct varlena *
quick_vector(const char *text, int length)
{
	if (length < 3 || text[0] != '[' || text[length - 1] != ']')
		return NULL;

	int			most = Min(length / 2, MOST_DIMENSIONS);
	Vector	   *vector = palloc(offsetof(Vector, numbers) + most * sizeof(float));
	const char *at = text;

	for (int count = 0; count < most && (at = read_float(at + 1, &vector->numbers[count++]));)
		if (*at != ',')
			return at == text + length - 1 ? (struct varlena *) finished(vector, count) : NULL;
	return NULL;
}

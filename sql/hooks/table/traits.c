/* What Python says of a table is kept: asking would double the cost of a buffered INSERT, or of a lookup. */
#include "table/table.h"

#include "utils/memutils.h"

/* Definitions are large. */
#define KEPT_BYTES (8 << 20)

typedef struct Known
{
	Oid			relid;
	bool		has_traits;
	Traits		traits;
	char	   *spec;
	char	   *definition;
	char	   *checker_spec;
} Known;

static MemoryContext memory;

/* Valid until the next call, which one of Python may make. */
static Known *
known_of(Oid relid)
{
	static HTAB *known;
	static uint64 generation;
	bool		found;

	if (!memory)
		memory = AllocSetContextCreate(TopMemoryContext, "pglake traits", ALLOCSET_SMALL_SIZES);
	if (generation != schema_generation || MemoryContextMemAllocated(memory, false) > KEPT_BYTES)
	{
		HASHCTL		options = {.keysize = sizeof(Oid), .entrysize = sizeof(Known), .hcxt = memory};

		generation = 0;
		MemoryContextReset(memory);
		known = hash_create("pglake traits", 16, &options, HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
		generation = schema_generation;
	}

	Known	   *entry = hash_search(known, &relid, HASH_ENTER, &found);

	if (!found)
		*entry = (Known) {relid};
	return entry;
}

static Traits
ask_traits(Oid relid)
{
	List	   *reply = python_read("traits", list_make1(oid_text(relid)), NULL);
	int64		numbers[8];

	for (size_t i = 0; i < lengthof(numbers); i++)
		numbers[i] = strtoi64(list_nth(reply, i), NULL, 10);
	return (Traits) {numbers[0], numbers[1], numbers[2], numbers[3], numbers[4], numbers[5], numbers[6], numbers[7]};
}

Traits
traits_of(Oid relid)
{
	if (table_is_changing(relid))
		return ask_traits(relid);

	Known	   *known = known_of(relid);
	uint64		generation = schema_generation;

	if (likely(known->has_traits))
		return known->traits;

	Traits		traits = ask_traits(relid);

	known = known_of(relid);
	known->traits = traits;
	known->has_traits = generation == schema_generation;
	return traits;
}

/* The spec of a writer for its rows, and the definition. */
List *
describe_writer(Oid relid)
{
	if (table_is_changing(relid))
		return python_write("changing_writer", list_make2(oid_text(relid), derived_definition(relid)));

	Known	   *known = known_of(relid);
	uint64		generation = schema_generation;

	if (known->definition)
		return list_make2(pstrdup(known->spec), pstrdup(known->definition));

	List	   *reply = python_read("writer", list_make1(oid_text(relid)), NULL);

	if (generation == schema_generation)
	{
		known = known_of(relid);
		known->spec = MemoryContextStrdup(memory, linitial(reply));
		known->definition = MemoryContextStrdup(memory, lsecond(reply));
	}
	return reply;
}

/* The same for showing buffered rows, which can be read even if another catalog would not take them. */
List *
describe_buffer_writer(Oid relid)
{
	if (table_is_changing(relid) || traits_of(relid).has_tids)
		return describe_writer(relid);
	return python_read("buffer_writer", list_make1(oid_text(relid)), NULL);
}

/* A spec that serves to check rows. Another catalog is not asked for it. */
char *
checker_spec(Oid relid)
{
	if (table_is_changing(relid) || traits_of(relid).has_tids)
		return linitial(describe_writer(relid));

	Known	   *known = known_of(relid);
	uint64		generation = schema_generation;

	if (known->checker_spec)
		return pstrdup(known->checker_spec);

	char	   *spec = linitial(python_read("checker", list_make1(oid_text(relid)), NULL));

	if (generation == schema_generation)
		known_of(relid)->checker_spec = MemoryContextStrdup(memory, spec);
	return spec;
}

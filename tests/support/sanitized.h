/*
 * Included before each C file by `make test-sanitized`. Postgres serves small allocations from
 * pools, in which AddressSanitizer sees no borders. So ours are made large enough for a block of
 * their own, and all but the part that was asked for is poisoned.
 */
#include "postgres.h"

#include <sanitizer/asan_interface.h>

#define OWN_BLOCK 8200

static inline void *
palloc_with_border(MemoryContext context, Size size, int flags)
{
	char	   *memory = MemoryContextAllocExtended(context, Max(size, OWN_BLOCK), flags);

	if (size < OWN_BLOCK)
		ASAN_POISON_MEMORY_REGION(memory + size, OWN_BLOCK - size);
	return memory;
}

#define palloc(size) palloc_with_border(CurrentMemoryContext, size, 0)
#define palloc0(size) palloc_with_border(CurrentMemoryContext, size, MCXT_ALLOC_ZERO)
#define MemoryContextAlloc(context, size) palloc_with_border(context, size, 0)
#define MemoryContextAllocZero(context, size) palloc_with_border(context, size, MCXT_ALLOC_ZERO)

/* The sidecar, which the server starts, runs without the sanitizer. */
static void __attribute__((constructor))
spare_children(void)
{
	unsetenv("LD_PRELOAD");
}

/* A table's changes, as change_batches.c collects them for applying_batches.c. */
#ifndef PGLAKE_BATCHES_H
#define PGLAKE_BATCHES_H

#include "sync/sync.h"

#include "replication/logicalrelation.h"
#include "utils/hsearch.h"

/* What becomes of one key. A row without `colstatus` is none. */
typedef struct Change
{
	StringInfoData key;			/* the texts of its columns */
	LogicalRepTupleData removed;	/* has the key of a row that the table had before the batch */
	LogicalRepTupleData added;
} Change;

typedef struct TableBatch
{
	LogicalRepRelId id;
	char	   *name;
	XLogRecPtr	lsn;			/* of the last change's transaction */
	XLogRecPtr	ready_from;		/* earlier transactions are in the table's copy */
	bool		is_eligible;
	bool		is_ignored;		/* by a worker that copies another table */
	bool		has_old_rows;	/* whole ones, from REPLICA IDENTITY FULL */
	Oid			index;			/* the primary key, if changes come with all of its columns */
	List	   *key;			/* their places in a message */
	HTAB	   *by_key;
	List	   *changes;
	int64		removals;
} TableBatch;

/* Its entries begin with a StringInfoData, which is their key. */
extern HTAB *new_text_table(Size entry_size);
extern void apply_to_table(TableBatch *batch);

#endif

/*
 * COPY FROM a file that the sidecar reads. It hands the rows to Postgres's own COPY as text, so
 * that all of COPY's rules hold; or, where none of them applies, straight to an Iceberg table.
 */
#include "copy/copy.h"

#include "access/table.h"
#include "access/xact.h"
#include "commands/copyfrom_internal.h"
#include "pgstat.h"
#include "utils/builtins.h"
#include "utils/snapmgr.h"

typedef struct Load
{
	CopyTarget	target;
	CopyPlan	plan;
	List	   *columns;		/* those that the files have */
	Channel    *channel;
	StringInfo	text;			/* consumed up to its cursor */
	bool		receiving;
	List	   *files;			/* for each, latest first: its first row and its URL */
	MemoryContext memory;
} Load;

/* Postgres's data source takes no argument. */
static Load *load;

/* The next frame, which is text or a message. */
static void
receive(Load *from)
{
	MemoryContext outer = MemoryContextSwitchTo(from->memory);
	StringInfo	payload;

	from->receiving = true;

	FrameKind	kind = channel_receive(from->channel, &payload);

	from->receiving = false;
	from->text = kind == FRAME_BATCH ? payload : NULL;
	if (kind == FRAME_END)
		from->channel = NULL;
	if (kind == FRAME_JSON)
	{
		Jsonb	   *message = parse_reply(payload->data);
		char	   *notice = reply_string(message, "notice");
		List	   *file = reply_strings(message, "file");

		if (notice)
			ereport(NOTICE, errmsg_internal("%s", notice));
		else if (file)
			from->files = lcons(file, from->files);
		else
			from->columns = reply_strings(message, "columns");
	}
	MemoryContextSwitchTo(outer);
}

static int
give_text(void *into, int least, int most)
{
	while (load->text == NULL || load->text->cursor == load->text->len)
	{
		if (load->channel == NULL)
			return 0;
		receive(load);
	}

	int			length = Min(most, load->text->len - load->text->cursor);

	memcpy(into, load->text->data + load->text->cursor, length);
	load->text->cursor += length;
	return length;
}

/* Postgres has counted the lines of the text that it was given. Name the file's own instead. */
static void
name_place(ErrorData *error, Load *failed, uint64 row)
{
	char	   *counted = psprintf("COPY %s, line " UINT64_FORMAT, RelationGetRelationName(failed->target.table), row);
	char	   *found = error->context ? strstr(error->context, counted) : NULL;
	int			category = ERRCODE_TO_CATEGORY(error->sqlerrcode);
	ListCell   *cell;

	if (found && failed->receiving)
		error->context = NULL;
	if (!found || failed->receiving ||
		(category != ERRCODE_DATA_EXCEPTION && category != ERRCODE_INTEGRITY_CONSTRAINT_VIOLATION))
		return;
	foreach(cell, failed->files)
	{
		List	   *file = lfirst(cell);
		int64		within = row - 1 - pg_strtoint64(strVal(linitial(file)));

		if (within < 0)
			continue;

		Jsonb	   *reply = parse_reply(sidecar_request(
			psprintf("{\"op\":\"locate\",%s,\"file\":%s,\"row\":" INT64_FORMAT "}",
					 failed->plan.members, json_string(strVal(lsecond(file))), within), NULL));

		error->context = psprintf("%.*sCOPY %s, %s%s", (int) (found - error->context), error->context,
								  RelationGetRelationName(failed->target.table),
								  reply_string(reply, "place"), found + strlen(counted));
		if (!error->hint)
			error->hint = reply_string(reply, "hint");
		return;
	}
}

static uint64
load_as_text(Load *own)
{
	Load	   *outer = load;
	volatile uint64 rows = 0;

	own->channel = channel_open(psprintf("{\"op\":\"load\",%s}", own->plan.members), NULL);
	receive(own);				/* the columns come first */

	CopyFromState copy = begin_copy_from(&own->target, NULL, give_text, own->columns, own->plan.options);

	load = own;
	PG_TRY();
	{
		rows = CopyFrom(copy);
	}
	PG_CATCH();
	{
		load = outer;
		MemoryContextSwitchTo(own->memory);

		ErrorData  *error = CopyErrorData();

		FlushErrorState();
		name_place(error, own, copy->cur_lineno);
		ReThrowError(error);
	}
	PG_END_TRY();
	load = outer;
	EndCopyFrom(copy);
	return rows;
}

static bool
load_directly(Load *own, uint64 *rows)
{
	DirectWrite work = {.is_copy = true, .table = own->target.table, .command = GetCurrentCommandId(true),
	.adds = true};
	ListCell   *cell;

	start_request(&work.request, "load", NIL, GetActiveSnapshot());
	appendStringInfo(&work.request, ",%s,\"defaulted\":[", own->plan.members);
	foreach(cell, own->target.defaulted)
		appendStringInfo(&work.request, "%s%d", foreach_current_index(cell) ? "," : "", lfirst_int(cell));
	appendStringInfoChar(&work.request, ']');

	bool		done = try_direct_write(&work);

	*rows = work.row_count;
	return done;
}

uint64
copy_from_file(CopyStmt *statement, const char *text)
{
	Load		own = {open_copy_target(statement, text), .memory = CurrentMemoryContext};
	Oid			relid = RelationGetRelid(own.target.table);
	uint64		rows;

	own.plan = plan_copy(statement, relid, own.target.attnums);
	start_copy_progress(relid, statement);
	if (statement->filename == NULL)
		spool_from_client(own.plan.path, own.plan.is_binary);
	if (!own.target.may_bypass || reply_strings(own.plan.reply, "native") || !load_directly(&own, &rows))
		rows = load_as_text(&own);
	pgstat_progress_end_command();
	FileClose(own.plan.spool);
	table_close(own.target.table, NoLock);
	return rows;
}

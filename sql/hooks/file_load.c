/*
 * COPY FROM a file that the sidecar reads. It hands the rows to Postgres's own COPY as text, so
 * that all of COPY's rules hold; or, where none of them applies, straight to an Iceberg table.
 */
#include "files.h"
#include "table.h"

#include "access/sysattr.h"
#include "access/table.h"
#include "access/xact.h"
#include "commands/copyfrom_internal.h"
#include "commands/progress.h"
#include "executor/executor.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "optimizer/optimizer.h"
#include "parser/parse_clause.h"
#include "parser/parse_collate.h"
#include "parser/parse_relation.h"
#include "pgstat.h"
#include "storage/fd.h"
#include "utils/builtins.h"
#include "utils/rls.h"

typedef struct Load
{
	Relation	table;
	char	   *members;		/* of every request */
	uint64		rows;
	Channel    *channel;
	StringInfo	text;			/* consumed up to its cursor */
	bool		receiving;
	List	   *files;			/* for each, latest first: its first row and its URL */
	MemoryContext memory;
} Load;

/* Postgres's data source takes no argument. */
static Load *load;

/* The next frame of text, or the next message that has this member. NULL at the end. */
static void *
receive(Load *from, const char *member)
{
	StringInfo	payload;

	for (FrameKind kind; (kind = channel_receive(from->channel, &payload)) != FRAME_END;)
	{
		if (kind == FRAME_BATCH)
			return payload;
		if (kind == FRAME_DECLINE)
			elog(ERROR, "the sidecar cannot write these rows because of %s", payload->data);

		MemoryContext outer = MemoryContextSwitchTo(from->memory);
		Jsonb	   *message = parse_reply(payload->data);
		List	   *notice = reply_strings(message, "notice");
		List	   *file = reply_strings(message, "file");
		List	   *wanted = member ? reply_strings(message, member) : NIL;

		if (notice)
			ereport(NOTICE, errmsg_internal("%s", strVal(linitial(notice))));
		if (file)
			from->files = lcons(file, from->files);
		MemoryContextSwitchTo(outer);
		if (wanted)
			return wanted;
	}
	from->channel = NULL;
	return NULL;
}

static int
give_text(void *into, int least, int most)
{
	while (load->text == NULL || load->text->cursor == load->text->len)
	{
		load->receiving = true;
		load->text = load->channel ? receive(load, NULL) : NULL;
		load->receiving = false;
		if (load->text == NULL)
			return 0;
		load->text->cursor = 0;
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
	char	   *counted = psprintf("COPY %s, line " UINT64_FORMAT, RelationGetRelationName(failed->table), row);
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
					 failed->members, json_string(strVal(lsecond(file))), within), NULL));
		List	   *hint = reply_strings(reply, "hint");

		error->context = psprintf("%.*sCOPY %s, %s%s", (int) (found - error->context), error->context,
								  RelationGetRelationName(failed->table),
								  strVal(linitial(reply_strings(reply, "place"))), found + strlen(counted));
		if (hint && !error->hint)
			error->hint = strVal(linitial(hint));
		return;
	}
}

static void
load_as_text(Load *own, ParseState *parser, Node *filter, List *options)
{
	Load	   *outer = load;

	own->channel = channel_open(psprintf("{\"op\":\"load\",%s}", own->members), NULL);

	List	   *columns = receive(own, "columns");
	CopyFromState copy = BeginCopyFrom(parser, own->table, filter, NULL, false, give_text, columns,
									   lappend(options, makeDefElem("encoding", (Node *) makeString("UTF8"), -1)));

	/* Row by row, so that a value that Iceberg cannot hold is reported with its line. */
	copy->volatile_defexprs |= is_iceberg(own->table);
	load = own;
	PG_TRY();
	{
		own->rows = CopyFrom(copy);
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
}

static void
load_directly(void *argument)
{
	Load	   *own = argument;
	Stream	   *stream = open_rows(own->table);
	char	   *request = psprintf("{\"op\":\"load\",%s,\"into\":{%s}}", own->members, stream_destination(stream));
	MemoryContext outer = MemoryContextSwitchTo(CurTransactionContext);

	/* In the subtransaction's memory, so that an error hangs up. */
	own->channel = channel_open(request, NULL);
	MemoryContextSwitchTo(outer);
	for (List *batch; (batch = receive(own, "rows")) != NIL;)
	{
		int64		rows = pg_strtoint64(strVal(linitial(batch)));

		stream_reserve(stream, own->channel, rows, GetCurrentCommandId(true));
		pgstat_count_heap_insert(own->table, rows);
		pgstat_progress_update_param(PROGRESS_COPY_TUPLES_PROCESSED, own->rows += rows);
	}
	elog(DEBUG1, "the sidecar loaded the rows by itself");
}

static void
check_privileges(ParseState *parser, ParseNamespaceItem *item, Relation table, List *attnums)
{
#if PG_VERSION_NUM >= 160000
	RTEPermissionInfo *check = item->p_perminfo;
#else
	RangeTblEntry *check = item->p_rte;
#endif
	ListCell   *cell;

	check->requiredPerms = ACL_INSERT;
	foreach(cell, attnums)
		check->insertedCols = bms_add_member(check->insertedCols, lfirst_int(cell) - FirstLowInvalidHeapAttributeNumber);
#if PG_VERSION_NUM >= 160000
	ExecCheckPermissions(parser->p_rtable, parser->p_rteperminfos, true);
#else
	ExecCheckRTPerms(parser->p_rtable, true);
#endif
	if (check_enable_rls(RelationGetRelid(table), InvalidOid, false) == RLS_ENABLED)
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("COPY FROM not supported with row-level security"),
				errhint("Use INSERT statements instead."));
	if (!table->rd_islocaltemp)
		PreventCommandIfReadOnly("COPY FROM");
	PreventCommandIfParallelMode("COPY FROM");
}

static Node *
prepare_filter(ParseState *parser, ParseNamespaceItem *item, Node *clause)
{
	addNSItemToQuery(parser, item, false, true, true);

	Node	   *filter = transformWhereClause(parser, clause, EXPR_KIND_COPY_WHERE, "WHERE");

	assign_expr_collations(parser, filter);
	return (Node *) make_ands_implicit((Expr *) eval_const_expressions(NULL, filter));
}

uint64
copy_from_file(CopyStmt *statement, const char *text)
{
	Load		own = {table_openrv(statement->relation, RowExclusiveLock), .memory = CurrentMemoryContext};
	ParseState *parser = make_parsestate(NULL);
	ParseNamespaceItem *item = addRangeTableEntryForRelation(parser, own.table, RowExclusiveLock, NULL, false, false);
	List	   *attnums = CopyGetAttnums(RelationGetDescr(own.table), own.table, statement->attlist);
	StringInfo	numbers = makeStringInfo();
	File		spool = -1;
	ListCell   *cell;

	parser->p_sourcetext = text;

	Node	   *filter = statement->whereClause ? prepare_filter(parser, item, statement->whereClause) : NULL;

	check_privileges(parser, item, own.table, attnums);
	foreach(cell, attnums)
		appendStringInfo(numbers, "%d ", lfirst_int(cell));

	List	   *plan = python_read("plan_load", with_options(
		list_make3(oid_text(RelationGetRelid(own.table)), numbers->data, statement->filename), statement->options), NULL);
	bool		is_direct = lsecond(plan) && !statement->whereClause && takes_rows_as_they_are(own.table);

	own.members = psprintf("%s,\"listed\":%d,\"time_zone\":%s", (char *) linitial(plan), statement->attlist != NIL,
						   json_string(pg_get_timezone_name(session_timezone)));
	start_copy_progress(RelationGetRelid(own.table), PROGRESS_COPY_COMMAND_FROM, statement->filename != NULL);
	if (statement->filename == NULL)
	{
		char	   *path = new_spool(&spool);

		spool_from_client(path, lthird(plan) != NULL);
		own.members = psprintf("%s,\"spool\":%s", own.members, json_string(path));
	}
	if (!is_direct || !attempt(load_directly, &own))
		load_as_text(&own, parser, filter, options_named(statement->options, list_copy_tail(plan, 3)));
	pgstat_progress_end_command();
	if (spool >= 0)
		FileClose(spool);
	table_close(own.table, NoLock);
	return own.rows;
}

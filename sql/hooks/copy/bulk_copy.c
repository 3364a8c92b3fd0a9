/*
 * COPY FROM in text or CSV, a chunk at a time. The sidecar parses a chunk if it is sure to get the
 * values that Postgres would. Any other goes through Postgres's COPY, and so does every error.
 */
#include "copy/copy.h"

#include "access/table.h"
#include "access/xact.h"
#include "catalog/namespace.h"
#include "catalog/pg_authid.h"
#include "commands/copyfrom_internal.h"
#include "commands/progress.h"
#include "mb/pg_wchar.h"
#include "miscadmin.h"
#include "pgstat.h"
#include "utils/acl.h"
#include "utils/memutils.h"

#define CHUNK_BYTES (8 << 20)

typedef struct Load
{
	CopyStmt   *statement;
	CopyTarget	target;
	char	   *dialect;		/* JSON, from Python */
	FILE	   *file;			/* without it or `read`, the client has the input */
	bool		(*read) (StringInfo input);
	bool		at_end;
	StringInfoData input;		/* consumed up to its cursor */
	StringInfoData message;
	int			allowance;		/* the bytes that Postgres is to parse next; -1 for all */
	EolType		line_ending;
	uint64		lines;
	uint64		rows;
	uint64		bytes;
} Load;

/* Postgres's data source takes no argument. No code of a user's runs meanwhile, so there is one at a time. */
static Load *load;

static void
read_message(void)
{
	load->at_end = !read_client(&load->message);
	appendBinaryStringInfoNT(&load->input, load->message.data, load->message.len);
}

static void
read_file(void)
{
	CHECK_FOR_INTERRUPTS();
	enlargeStringInfo(&load->input, CHUNK_BYTES / 8);
	load->input.len += fread(load->input.data + load->input.len, 1, CHUNK_BYTES / 8, load->file);
	if (ferror(load->file))
		ereport(ERROR, errcode_for_file_access(), errmsg("could not read from COPY file: %m"));
	load->at_end = feof(load->file);
}

static void
fill(int wanted)
{
	StringInfo	input = &load->input;

	load->bytes += input->cursor;
	memmove(input->data, input->data + input->cursor, input->len -= input->cursor);
	input->cursor = 0;
	while (!load->at_end && input->len < wanted)
		if (load->read)
			load->at_end = !load->read(input);
		else
			(load->file ? read_file : read_message) ();
}

static int
give_to_postgres(void *into, int least, int most)
{
	StringInfo	input = &load->input;

	if (load->allowance < 0 && input->cursor == input->len)
		fill(most);

	int			length = Min(most, load->allowance < 0 ? input->len - input->cursor : load->allowance);

	memcpy(into, input->data + input->cursor, length);
	input->cursor += length;
	if (load->allowance > 0)
		load->allowance -= length;
	return length;
}

static void
parse_in_postgres(int bytes)
{
	CopyFromState copy = begin_copy_from(&load->target, NULL, give_to_postgres,
										 load->statement->attlist, load->statement->options);

	if (load->lines > 0)
		copy->opts.header_line = 0;
	copy->cur_lineno = load->lines;
	copy->eol_type = load->line_ending;
	load->allowance = bytes;
	load->rows += CopyFrom(copy);
	load->lines = copy->cur_lineno - 1; /* it has counted the line that was not there */
	load->line_ending = copy->eol_type;
	EndCopyFrom(copy);
}

static void
name_line(void *indexed)
{
	errcontext("COPY %s, line " UINT64_FORMAT, RelationGetRelationName(load->target.table), load->lines + *(int64 *) indexed + 1);
}

/* A duplicate's line is known unless some row of the chunk has several. */
static void
accept_rows(Channel *channel, int rows, int lines)
{
	int64		indexed = 0;
	ErrorContextCallback place = {error_context_stack, name_line, &indexed};

	if (rows == lines && is_indexed(load->target.table))
		error_context_stack = &place;
	accept_sidecar_rows(load->target.table, channel, rows, GetCurrentCommandId(true), &indexed);
	error_context_stack = place.previous;
}

/* Loads the whole lines of the input. False if the sidecar cannot tell where they end. */
static bool
load_chunk(void)
{
	Channel    *channel = channel_open(
		psprintf("{\"op\":\"parse\",\"dialect\":%s,\"first\":%d,\"crlf\":%d,\"into\":{%s}}", load->dialect,
				 load->lines == 0, load->line_ending == EOL_CRNL, destination_of_rows(load->target.table)), NULL);
	StringInfo	reply;
	int			bytes = 0,
				lines = 0,
				rows = 0;

	channel_send(channel, FRAME_BATCH, load->input.data, load->input.len);
	channel_receive(channel, &reply);
	sscanf(reply->data, "[%d,%d,%d]", &bytes, &lines, &rows);
	if (rows > 0)
	{
		accept_rows(channel, rows, lines);
		channel_reply(channel);
		pgstat_count_heap_insert(load->target.table, rows);
		elog(DEBUG1, "the sidecar parsed %d rows", rows);
		load->input.cursor = bytes;
		load->lines += lines;
		load->rows += rows;
	}
	else if (bytes > 0)
		parse_in_postgres(bytes);
	return bytes > 0;
}

/* From the start, since each of Postgres's own runs ends the report. */
static void
report_progress(void)
{
	start_copy_progress(RelationGetRelid(load->target.table), load->statement);
	if (load->read)
		pgstat_progress_update_param(PROGRESS_COPY_TYPE, PROGRESS_COPY_TYPE_CALLBACK);
	pgstat_progress_update_param(PROGRESS_COPY_BYTES_PROCESSED, load->bytes + load->input.cursor);
	pgstat_progress_update_param(PROGRESS_COPY_TUPLES_PROCESSED, load->rows);
}

static void
run_load(void)
{
	MemoryContext chunk = AllocSetContextCreate(CurrentMemoryContext, "pglake chunk", ALLOCSET_DEFAULT_SIZES);

	initStringInfo(&load->input);
	initStringInfo(&load->message);

	MemoryContext outer = MemoryContextSwitchTo(chunk);

	do
	{
		MemoryContextReset(chunk);
		report_progress();
		fill(CHUNK_BYTES);
	} while (!load->at_end && load_chunk());
	parse_in_postgres(-1);

	/* What follows an end-of-data marker. */
	while (!load->file && !load->read && !load->at_end)
		load->at_end = !read_client(&load->message);
	MemoryContextSwitchTo(outer);
	MemoryContextDelete(chunk);
}

bool
is_bulk_copy(CopyStmt *statement)
{
	return statement->is_from && !statement->is_program && !statement->whereClause &&
		(statement->filename ? has_privs_of_role(GetUserId(), ROLE_PG_READ_SERVER_FILES) : whereToSendOutput == DestRemote) &&
		is_iceberg_oid(RangeVarGetRelid(statement->relation, NoLock, true));
}

/* Whether each column that the statement leaves out is to be null, and may be. */
static bool
omits_only_nulls(CopyTarget *target)
{
	for (int attnum = 1; attnum <= target->table->rd_att->natts; attnum++)
		if (!list_member_int(target->attnums, attnum) &&
			(list_member_int(target->defaulted, attnum) || TupleDescAttr(target->table->rd_att, attnum - 1)->attnotnull))
			return false;
	return true;
}

/* NULL if Postgres must parse all of the input. */
static char *
dialect_of(Load *own)
{
	if (!own->target.may_bypass || !omits_only_nulls(&own->target) ||
		GetDatabaseEncoding() != PG_UTF8 || pg_get_client_encoding() != PG_UTF8)
		return NULL;
	return linitial(python_read("copy_dialect",
								with_options(list_make1(nodeToString(own->target.attnums)), own->statement->options), NULL));
}

bool
copy_from_reader(CopyStmt *statement, bool (*read) (StringInfo input))
{
	Load		own = {statement, open_copy_target(statement, NULL), .read = read};

	if (is_iceberg(own.target.table) && (own.dialect = dialect_of(&own)))
	{
		load = &own;
		run_load();
	}
	table_close(own.target.table, NoLock);
	return own.dialect != NULL;
}

uint64
copy_in_bulk(CopyStmt *statement, const char *text)
{
	Load		own = {statement, open_copy_target(statement, text)};

	ProcessCopyOptions(own.target.parser, NULL, true, statement->options);
	own.dialect = dialect_of(&own);
	if (own.dialect && (!statement->filename || (own.file = AllocateFile(statement->filename, PG_BINARY_R))))
	{
		if (!own.file)
			invite_client(false, list_length(own.target.attnums));
		load = &own;
		run_load();
		if (own.file)
			FreeFile(own.file);
	}
	else
	{
		CopyFromState copy = begin_copy_from(&own.target, statement->filename, NULL, statement->attlist, statement->options);

		own.rows = CopyFrom(copy);
		EndCopyFrom(copy);
	}
	table_close(own.target.table, NoLock);
	return own.rows;
}

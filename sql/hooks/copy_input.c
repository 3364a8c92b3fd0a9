/*
 * COPY FROM in text or CSV, a chunk at a time. The sidecar parses a chunk if it is sure to get the
 * values that Postgres would. Any other goes through Postgres's COPY, and so does every error.
 */
#include "table.h"

/* libpq.h would need the headers of Kerberos and OpenSSL, for a struct that is not used here. */
#undef ENABLE_GSS
#undef USE_OPENSSL

#include "access/table.h"
#include "access/xact.h"
#include "catalog/namespace.h"
#include "catalog/pg_authid.h"
#include "commands/copyfrom_internal.h"
#include "commands/defrem.h"
#include "commands/progress.h"
#include "libpq/libpq.h"
#include "libpq/pqformat.h"
#include "mb/pg_wchar.h"
#include "miscadmin.h"
#include "parser/parse_relation.h"
#include "pgstat.h"
#include "storage/fd.h"
#include "utils/acl.h"
#include "utils/memutils.h"

#define CHUNK_BYTES (8 << 20)

typedef struct Load
{
	CopyStmt   *statement;
	Relation	table;
	char	   *dialect;		/* JSON, from Python */
	FILE	   *file;			/* NULL for the client */
	bool		at_end;
	StringInfoData input;		/* consumed up to its cursor */
	StringInfoData message;
	int			allowance;		/* the bytes that Postgres is to parse next; -1 for all */
	EolType		line_ending;
	uint64		lines;
	uint64		rows;
	uint64		bytes;
} Load;

/* Postgres's data source takes no argument. */
static Load *load;

static void
invite_client(int columns)
{
	StringInfoData message;

	pq_beginmessage(&message, 'G');
	pq_sendbyte(&message, 0);
	pq_sendint16(&message, columns);
	while (columns-- > 0)
		pq_sendint16(&message, 0);
	pq_endmessage(&message);
	pq_flush();
}

static void
read_client(void)
{
	HOLD_CANCEL_INTERRUPTS();
	pq_startmsgread();

	int			type = pq_getbyte();

	if (type == EOF || pq_getmessage(&load->message, PQ_LARGE_MESSAGE_LIMIT) != 0)
		ereport(ERROR, errcode(ERRCODE_CONNECTION_FAILURE), errmsg("the client went away during COPY"));
	RESUME_CANCEL_INTERRUPTS();
	if (type == 'd')
		appendBinaryStringInfoNT(&load->input, load->message.data, load->message.len);
	else if (type == 'c')
		load->at_end = true;
	else if (type == 'f')
		ereport(ERROR, errcode(ERRCODE_QUERY_CANCELED),
				errmsg("COPY from stdin failed: %s", pq_getmsgstring(&load->message)));
	else if (type != 'H' && type != 'S')	/* Flush and Sync mean nothing here */
		ereport(ERROR, errcode(ERRCODE_PROTOCOL_VIOLATION), errmsg("message 0x%02X is not part of COPY", type));
}

static void
read_file(void)
{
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
	{
		CHECK_FOR_INTERRUPTS();
		(load->file ? read_file : read_client) ();
	}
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

static CopyFromState
begin_copy(CopyStmt *statement, Relation table, copy_data_source_cb source)
{
	ParseState *parser = make_parsestate(NULL);

	addRangeTableEntryForRelation(parser, table, RowExclusiveLock, NULL, false, false);

	CopyFromState copy = BeginCopyFrom(parser, table, NULL, source ? NULL : statement->filename, false, source,
									   statement->attlist, statement->options);

	/* Makes it insert row by row, so that a value that the table refuses is reported with its line. */
	copy->volatile_defexprs = true;
	return copy;
}

static void
parse_in_postgres(int bytes)
{
	CopyFromState copy = begin_copy(load->statement, load->table, give_to_postgres);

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

/* Loads the whole lines of the input. False if the sidecar cannot tell where they end. */
static bool
load_chunk(void)
{
	Stream	   *stream = open_rows(load->table);
	Channel    *channel = channel_open(
		psprintf("{\"op\":\"parse\",\"dialect\":%s,\"first\":%d,\"crlf\":%d,\"into\":{%s}}", load->dialect,
				 load->lines == 0, load->line_ending == EOL_CRNL, stream_destination(stream)), NULL);
	StringInfo	reply;
	int			bytes = 0,
				lines = 0,
				rows = 0;

	channel_send(channel, FRAME_BATCH, load->input.data, load->input.len);
	channel_receive(channel, &reply);
	sscanf(reply->data, "[%d,%d,%d]", &bytes, &lines, &rows);
	if (rows > 0)
	{
		stream_reserve(stream, channel, rows, GetCurrentCommandId(true));
		channel_reply(channel);
		pgstat_count_heap_insert(load->table, rows);
		elog(DEBUG1, "the sidecar parsed %d rows", rows);
		load->input.cursor = bytes;
		load->lines += lines;
		load->rows += rows;
	}
	else if (bytes > 0)
		parse_in_postgres(bytes);
	return bytes > 0;
}

static void
report_progress(void)
{
	pgstat_progress_start_command(PROGRESS_COMMAND_COPY, RelationGetRelid(load->table));
	pgstat_progress_update_multi_param(
		4, (int[]) {PROGRESS_COPY_COMMAND, PROGRESS_COPY_TYPE, PROGRESS_COPY_BYTES_PROCESSED, PROGRESS_COPY_TUPLES_PROCESSED},
		(int64[]) {PROGRESS_COPY_COMMAND_FROM, load->file ? PROGRESS_COPY_TYPE_FILE : PROGRESS_COPY_TYPE_PIPE,
				   load->bytes + load->input.cursor, load->rows});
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
	while (!load->file && !load->at_end)
	{
		resetStringInfo(&load->input);
		read_client();
	}
	MemoryContextSwitchTo(outer);
	MemoryContextDelete(chunk);
}

/* NIL if the statement is Postgres's to refuse; a NULL dialect if the rows are Postgres's to parse. */
static List *
ask_dialect(CopyStmt *statement, Relation table, List *attnums)
{
	List	   *arguments = list_make2(oid_text(RelationGetRelid(table)), nodeToString(attnums));
	ListCell   *cell;

	foreach(cell, statement->options)
	{
		DefElem    *option = lfirst(cell);

		arguments = lappend(lappend(arguments, option->defname),
							option->arg && !IsA(option->arg, List) ? defGetString(option) : "");
	}
	return python_read("copy_dialect", arguments, NULL);
}

bool
run_bulk_copy(CopyStmt *statement, QueryCompletion *completion)
{
	if (!statement->is_from || statement->is_program || statement->whereClause || XactReadOnly ||
		(statement->filename ? !has_privs_of_role(GetUserId(), ROLE_PG_READ_SERVER_FILES) :
		 whereToSendOutput != DestRemote) ||
		!is_iceberg_oid(RangeVarGetRelid(statement->relation, NoLock, true)))
		return false;

	Load		own = {statement, table_openrv(statement->relation, RowExclusiveLock)};
	List	   *attnums = CopyGetAttnums(RelationGetDescr(own.table), own.table, statement->attlist);
	List	   *reply = is_iceberg(own.table) ? ask_dialect(statement, own.table, attnums) : NIL;

	if (reply && (own.dialect = linitial(reply)) && pg_get_client_encoding() == PG_UTF8 &&
		(!statement->filename || (own.file = AllocateFile(statement->filename, PG_BINARY_R))))
	{
		ProcessCopyOptions(make_parsestate(NULL), NULL, true, statement->options);
		if (!own.file)
			invite_client(list_length(attnums));
		load = &own;
		run_load();
		if (own.file)
			FreeFile(own.file);
	}
	else if (reply)
	{
		CopyFromState copy = begin_copy(statement, own.table, NULL);

		own.rows = CopyFrom(copy);
		EndCopyFrom(copy);
	}
	table_close(own.table, NoLock);
	if (reply && completion)
		SetQueryCompletion(completion, CMDTAG_COPY, own.rows);
	return reply != NIL;
}

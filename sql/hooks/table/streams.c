/* Buffers rows, sends them to the sidecar, and remembers which command wrote each. */
#include "table/table.h"

#include "utils/memutils.h"

/* A load into thousands of tables at once must not hold a full batch for each. */
#define MAX_BUFFERED_BYTES (48 << 20)
#define ROWS_BETWEEN_CHECKS 1024

bool
streams_are_too_large(void)
{
	static uint32 calls = 0;

	return ++calls % ROWS_BETWEEN_CHECKS == 0 && open_work.batches &&
		MemoryContextMemAllocated(open_work.batches, true) > MAX_BUFFERED_BYTES;
}

void
stream_open(Stream *stream, TupleDesc descriptor, const char *spec, const char *definition)
{
	static int	last_id = 0;

	stream_close(stream);
	if (!open_work.batches)
		open_work.batches = AllocSetContextCreate(pending_memory(), "pglake batches", ALLOCSET_SMALL_SIZES);
	if (!stream->id)
		stream->id = ++last_id;
	if (!stream->definition || strcmp(stream->definition, definition) != 0)
	{
		stream->definition = MemoryContextStrdup(pending_memory(), definition);
		stream->definition_sent = false;
	}

	MemoryContext outer = MemoryContextSwitchTo(open_work.batches);

	stream->writer = writer_create(descriptor, spec);
	MemoryContextSwitchTo(outer);
}

void
stream_close(Stream *stream)
{
	stream_flush(stream);
	if (stream->writer)
		writer_destroy(stream->writer);
	stream->writer = NULL;
}

static char *
destination(Stream *stream, bool with_definition)
{
	const char *transaction = sidecar_transaction();

	return psprintf("%s,\"transaction\":\"%s\",\"stream\":\"%s.%d\",\"start\":" INT64_FORMAT "%s%s",
					request_context(false), transaction, transaction, stream->id, stream->sent,
					with_definition ? ",\"definition\":" : "", with_definition ? stream->definition : "");
}

/* The buffer is cleared last: after an error the same rows are sent again, and skipped there. */
void
stream_flush(Stream *stream)
{
	if (stream->sent == stream->length)
		return;

	MemoryContext scratch = AllocSetContextCreate(CurTransactionContext, "pglake flush", ALLOCSET_SMALL_SIZES);
	MemoryContext outer = MemoryContextSwitchTo(scratch);
	Channel    *channel = channel_open(
		psprintf("{\"op\":\"stage\",%s}", destination(stream, !stream->definition_sent)), NULL);

	stream->is_large |= writer_is_full(stream->writer);
	writer_send(stream->writer, channel);
	channel_reply(channel);
	writer_clear(stream->writer);
	stream->sent = stream->length;
	stream->definition_sent = true;
	MemoryContextSwitchTo(outer);
	MemoryContextDelete(scratch);
}

static void
stream_add_run(Stream *stream, Span rows, CommandId command)
{
	Run			run = {stream->length, stream->length + rows.count, command, GetCurrentSubTransactionId()};
	Run		   *last = stream->run_count ? &stream->runs[stream->run_count - 1] : NULL;

	stream->length = run.end;
	add_span(&stream->tids, rows);
	require_open_transaction();
	if (last && last->end == run.start && last->command == command &&
		last->subtransaction == run.subtransaction)
	{
		last->end = run.end;
		return;
	}
	if (stream->run_count == stream->run_capacity)
	{
		Size		size = (2 * stream->run_count + 4) * sizeof(Run);

		stream->runs = stream->runs ? repalloc_huge(stream->runs, size) : MemoryContextAlloc(pending_memory(), size);
		stream->run_capacity = size / sizeof(Run);
	}
	stream->runs[stream->run_count++] = run;
}

void
stream_append(Stream *stream, const Datum *values, const bool *nulls, int64 row, CommandId command)
{
	if (writer_is_full(stream->writer))
		stream_flush(stream);
	writer_append(stream->writer, values, nulls);
	stream_add_run(stream, span_of(row, 1), command);
}

/* The JSON members with which the sidecar adds rows of its own making to the stream. */
char *
stream_destination(Stream *stream)
{
	stream_flush(stream);
	return destination(stream, true);
}

/* The sidecar waits for this, so that it never has rows that the stream's length leaves out. */
void
stream_reserve(Stream *stream, Channel *channel, Span rows, CommandId command)
{
	stream_add_run(stream, rows, command);
	stream->sent = stream->length;
	stream->is_large = true;
	channel_send(channel, FRAME_BATCH, "", 0);
}

/* The TIDs of the rows that were not rolled back. */
void
add_stream_rows(Stream *stream, HTAB *set)
{
	Span	   *tids = stream->tids.items;
	int64		start = 0;		/* of `tids` in the stream */

	for (Run *run = stream->runs; run < stream->runs + stream->run_count; run++)
		for (int64 next = run->start; next < run->end;)
		{
			while (start + tids->count <= next)
				start += tids++->count;

			Span		part = span_of(tids->first + next - start, Min(run->end, start + tids->count) - next);

			add_to_set(set, &part, 1);
			next += part.count;
		}
}

/* The protocol's Stream, with the rows of the commands before `before`. */
char *
stream_json(Stream *stream, CommandId before)
{
	StringInfoData json;
	int64		end = -1;

	initStringInfo(&json);
	for (Run *run = stream->runs; run < stream->runs + stream->run_count; run++)
	{
		if (run->command >= before || run->start == run->end)
			continue;
		if (end >= 0 && run->start != end)
			appendStringInfo(&json, INT64_FORMAT "],", end);
		if (run->start != end)
			appendStringInfo(&json, "[" INT64_FORMAT ",", run->start);
		end = run->end;
	}
	if (end < 0)
		return "null";
	appendStringInfo(&json, INT64_FORMAT "]],\"tids\":[%s", end, runs_json(&stream->tids));
	stream_flush(stream);
	return psprintf("{\"id\":\"%s.%d\",\"length\":" INT64_FORMAT ",\"is_large\":%d,\"ranges\":[%s]}",
					sidecar_transaction(), stream->id, stream->length, stream->is_large, json.data);
}

/* The elements of a JSON array: each run's first TID, and its count. */
char *
runs_json(Spans *tids)
{
	StringInfoData json;

	initStringInfo(&json);
	for (int i = 0; i < tids->count; i++)
		appendStringInfo(&json, "%s" INT64_FORMAT ",%d", i ? "," : "", tids->items[i].first, tids->items[i].count);
	return json.data;
}

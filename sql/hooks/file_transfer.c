/* Whole files between the client and the sidecar, by way of a temporary file. */
#include "files.h"

/* libpq.h would need the headers of Kerberos and OpenSSL, for a struct that is not used here. */
#undef ENABLE_GSS
#undef USE_OPENSSL

#include "commands/progress.h"
#include "libpq/libpq.h"
#include "libpq/pqformat.h"
#include "miscadmin.h"
#include "pgstat.h"
#include "storage/fd.h"
#include "utils/json.h"
#include "utils/memutils.h"

char *
new_spool(File *file)
{
	*file = OpenTemporaryFile(false);
	return psprintf("%s/%s", DataDir, FilePathName(*file));
}

char *
json_string(const char *text)
{
	StringInfoData json;

	initStringInfo(&json);
	escape_json(&json, text);
	return json.data;
}

void
start_copy_progress(Oid relid, int command, bool is_file)
{
	pgstat_progress_start_command(PROGRESS_COMMAND_COPY, relid);
	pgstat_progress_update_param(PROGRESS_COPY_COMMAND, command);
	pgstat_progress_update_param(PROGRESS_COPY_TYPE, is_file ? PROGRESS_COPY_TYPE_FILE : PROGRESS_COPY_TYPE_PIPE);
}

static void
fail_on_spool(void)
{
	ereport(ERROR, errcode_for_file_access(), errmsg("could not use a temporary file for COPY: %m"));
}

/* `direction` is the protocol's CopyInResponse or CopyOutResponse. */
static FILE *
begin_transfer(const char *path, char direction, bool binary)
{
	FILE	   *file = AllocateFile(path, direction == 'G' ? PG_BINARY_W : PG_BINARY_R);
	StringInfoData message;

	if (whereToSendOutput != DestRemote)
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED), errmsg("this COPY needs a client"));
	if (file == NULL)
		fail_on_spool();
	pq_beginmessage(&message, direction);
	pq_sendbyte(&message, binary);
	pq_sendint16(&message, 0);
	pq_endmessage(&message);
	pq_flush();
	return file;
}

void
spool_from_client(const char *path, bool binary)
{
	FILE	   *file = begin_transfer(path, 'G', binary);
	StringInfo	message = makeStringInfo();

	for (int kind = 0; kind != 'c';)
	{
		CHECK_FOR_INTERRUPTS();
		HOLD_CANCEL_INTERRUPTS();
		pq_startmsgread();
		if ((kind = pq_getbyte()) == EOF || pq_getmessage(message, PQ_LARGE_MESSAGE_LIMIT) != 0)
			ereport(ERROR, errcode(ERRCODE_CONNECTION_FAILURE), errmsg("the client went away during COPY"));
		RESUME_CANCEL_INTERRUPTS();
		if (kind == 'f')
			ereport(ERROR, errcode(ERRCODE_QUERY_CANCELED),
					errmsg("COPY from stdin failed: %s", pq_getmsgstring(message)));
		if (!memchr("dcHS", kind, 4))	/* data, done, and two that mean nothing here */
			ereport(ERROR, errcode(ERRCODE_PROTOCOL_VIOLATION), errmsg("message 0x%02X is not part of COPY", kind));
		if (kind == 'd' && fwrite(message->data, 1, message->len, file) != message->len)
			fail_on_spool();
	}
	if (FreeFile(file) != 0)
		fail_on_spool();
}

/* Text goes a line at a time, as clients expect. */
void
spool_to_client(const char *path, bool binary)
{
	FILE	   *file = begin_transfer(path, 'H', binary);
	char		chunk[1 << 16];
	size_t		length;

	while ((length = binary ? fread(chunk, 1, sizeof(chunk), file) :
			fgets(chunk, sizeof(chunk), file) ? strlen(chunk) : 0) > 0)
	{
		CHECK_FOR_INTERRUPTS();
		pq_putmessage('d', chunk, length);
	}
	if (ferror(file))
		fail_on_spool();
	FreeFile(file);
	pq_putemptymessage('c');
}

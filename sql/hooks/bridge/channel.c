/* Sockets to the sidecar: one for each open conversation, kept for reuse after it. */
#include "bridge/bridge.h"

#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "access/xact.h"
#include "mb/pg_wchar.h"
#include "miscadmin.h"
#include "pgstat.h"
#include "storage/fd.h"
#include "storage/latch.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#define IDLE_SOCKETS 4
#define START_WAIT_MS 10000		/* enough for a sidecar that is being restarted */
#define START_POLL_MS 20
#define SEND_BUFFER (4 << 20)

typedef struct FrameHeader
{
	uint32		kind;
	uint32		length;
} FrameHeader;

typedef struct ShortFrame
{
	FrameHeader header;
	char		json[256];
} ShortFrame;

struct Channel
{
	int			socket;			/* -1 once the conversation is over */
	Snapshot	snapshot;
	StringInfoData payload;
	MemoryContextCallback on_reset;
};

static int	idle[IDLE_SOCKETS];
static int	idle_count = 0;

/* The socket whose life tells the sidecar that the transaction is open. */
static Channel lifeline = {.socket = -1};
static char transaction[64] = "";
static char next_transaction[sizeof(transaction)];

static void
close_socket(int socket)
{
	close(socket);
	ReleaseExternalFD();
}

static void
hang_up(void *argument)
{
	Channel    *channel = argument;

	if (channel->socket >= 0)
		close_socket(channel->socket);
	channel->socket = -1;
}

static void
report_lost(Channel *channel)
{
	hang_up(channel);
	ereport(ERROR, errcode(ERRCODE_CONNECTION_FAILURE),
			errmsg("lost the connection to the pglake sidecar"),
			errdetail("The sidecar stopped. No committed data is lost."),
			errhint("Postgres restarts it; run the transaction again."));
}

static void
wait_for(int socket, int event, long timeout)
{
	/* For deferred triggers and held cursors, which run as part of a commit. */
	resume_statement_timeout();
	if (WaitLatchOrSocket(MyLatch, WL_LATCH_SET | WL_EXIT_ON_PM_DEATH | event, socket, timeout,
						  PG_WAIT_EXTENSION) & WL_LATCH_SET)
		ResetLatch(MyLatch);
	CHECK_FOR_INTERRUPTS();
}

static int
try_connect(void)
{
	struct sockaddr_un address = {.sun_family = AF_UNIX, .sun_path = SIDECAR_SOCKET};
	int			size = SEND_BUFFER;

	if (!AcquireExternalFD())
		ereport(ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
				errmsg("too many scans of Iceberg tables are open at once"),
				errhint("Close some cursors, or raise max_files_per_process."));

	int			fd = socket(AF_UNIX, SOCK_STREAM, 0);

	if (fd >= 0 && pg_set_noblock(fd) && connect(fd, (struct sockaddr *) &address, sizeof(address)) == 0)
	{
		setsockopt(fd, SOL_SOCKET, SO_SNDBUF, &size, sizeof(size));
		return fd;
	}

	int			cause = errno;

	close_socket(fd);
	errno = cause;
	return -1;
}

/* An idle socket is readable only if its sidecar is gone. */
static bool
is_idle_and_alive(int socket)
{
	char		byte;

	return recv(socket, &byte, 1, MSG_PEEK) < 0 && errno == EAGAIN;
}

static int
take_socket(void)
{
	while (idle_count > 0)
	{
		int			fd = idle[--idle_count];

		if (is_idle_and_alive(fd))
			return fd;
		close_socket(fd);
	}
	for (int waited = 0;; waited += START_POLL_MS)
	{
		int			fd = try_connect();

		if (fd >= 0)
			return fd;
		if (waited >= START_WAIT_MS)
			ereport(ERROR, errcode(ERRCODE_CONNECTION_FAILURE),
					errmsg("the pglake sidecar is not running: %m"),
					errhint("The server log says why it does not start."));
		wait_for(PGINVALID_SOCKET, WL_TIMEOUT, START_POLL_MS);
	}
}

static void
send_all(Channel *channel, struct iovec *pieces, int count)
{
	while (count > 0)
	{
		struct msghdr message = {.msg_iov = pieces, .msg_iovlen = Min(count, 1024)};
		ssize_t		sent = sendmsg(channel->socket, &message, 0);
		StringInfo	last;

		/* A handler that fails while it is being sent rows says why, and then hangs up. */
		if (sent < 0 && (errno == EPIPE || errno == ECONNRESET))
		{
			channel_receive(channel, &last);
			report_lost(channel);
		}
		if (sent < 0 && errno != EAGAIN && errno != EINTR)
			report_lost(channel);
		if (sent < 0)
		{
			wait_for(channel->socket, WL_SOCKET_WRITEABLE, -1);
			continue;
		}
		for (; count > 0 && (size_t) sent >= pieces->iov_len; pieces++, count--)
			sent -= pieces->iov_len;
		if (count > 0)
			*pieces = (struct iovec) {(char *) pieces->iov_base + sent, pieces->iov_len - sent};
	}
}

static void
receive_all(Channel *channel, void *into, size_t length)
{
	for (size_t done = 0; done < length;)
	{
		ssize_t		got = recv(channel->socket, (char *) into + done, length - done, 0);

		if (got > 0)
			done += got;
		else if (got < 0 && (errno == EAGAIN || errno == EINTR))
			wait_for(channel->socket, WL_SOCKET_READABLE, -1);
		else
			report_lost(channel);
	}
}

void
channel_send_pieces(Channel *channel, FrameKind kind, struct iovec *pieces, int count)
{
	FrameHeader header = {kind, 0};

	for (int i = 1; i < count; i++)
		header.length += pieces[i].iov_len;
	pieces[0] = (struct iovec) {&header, sizeof(header)};
	send_all(channel, pieces, count);
}

void
channel_send(Channel *channel, FrameKind kind, const char *data, size_t length)
{
	struct iovec pieces[2] = {{0}, {(char *) data, length}};

	channel_send_pieces(channel, kind, pieces, 2);
}

static void
send_json(Channel *channel, const char *json)
{
	char	   *utf8 = pg_server_to_any(json, strlen(json), PG_UTF8);

	channel_send(channel, FRAME_JSON, utf8, strlen(utf8));
}

Channel *
channel_open(const char *request, Snapshot snapshot)
{
	Channel    *channel = palloc0(sizeof(Channel));

	channel->socket = take_socket();
	channel->on_reset = (MemoryContextCallback) {.func = hang_up, .arg = channel};
	MemoryContextRegisterResetCallback(CurrentMemoryContext, &channel->on_reset);
	channel->snapshot = snapshot;
	initStringInfo(&channel->payload);
	send_json(channel, request);
	return channel;
}

static char *
from_utf8(const char *text)
{
	return pg_any_to_server(text, strlen(text), PG_UTF8);
}

static void
end_conversation(Channel *channel)
{
	if (idle_count == IDLE_SOCKETS)
		hang_up(channel);
	else
		idle[idle_count++] = channel->socket;
	channel->socket = -1;
}

static FrameKind
receive_frame(Channel *channel)
{
	StringInfo	payload = &channel->payload;
	FrameHeader header;

	receive_all(channel, &header, sizeof(header));
	resetStringInfo(payload);
	enlargeStringInfo(payload, Min(header.length, MaxAllocSize));
	receive_all(channel, payload->data, header.length);
	payload->len = header.length;
	payload->data[payload->len] = '\0';
	return header.kind;
}

FrameKind
channel_receive(Channel *channel, StringInfo *payload)
{
	FrameKind	kind;

	while ((kind = receive_frame(channel)) == FRAME_QUESTION)
		send_json(channel, linitial(python_read("answer", list_make1(from_utf8(channel->payload.data)),
												channel->snapshot)));
	if (kind == FRAME_ERROR)
	{
		char	   *field[4] = {channel->payload.data};

		/* The sidecar may have failed before it read all that was sent. */
		hang_up(channel);
		for (int i = 1; i < 4; i++)
			field[i] = field[i - 1] + strlen(field[i - 1]) + 1;
		raise_error(field[0], from_utf8(field[1]), from_utf8(field[2]), from_utf8(field[3]));
	}
	if (kind == FRAME_END || kind == FRAME_DECLINE)
		end_conversation(channel);
	*payload = &channel->payload;
	return kind;
}

void
channel_close(Channel *channel)
{
	hang_up(channel);
}

char *
channel_reply(Channel *channel)
{
	StringInfo	reply;

	if (channel_receive(channel, &reply) != FRAME_END)
		elog(ERROR, "unexpected frame from the pglake sidecar");
	return from_utf8(reply->data);
}

char *
sidecar_request(const char *request, Snapshot snapshot)
{
	return channel_reply(channel_open(request, snapshot));
}

static const char *
name_next_transaction(void)
{
	static uint64 counter = 0;

	snprintf(next_transaction, sizeof(next_transaction), "%d-" INT64_FORMAT "-" UINT64_FORMAT,
			 MyProcPid, MyStartTimestamp, ++counter);
	return next_transaction;
}

/* The end of one transaction begins the next. Its reply is read here, so that neither waits. */
static bool
next_transaction_has_begun(void)
{
	ShortFrame	reply;
	ssize_t		size = lifeline.socket < 0 ? 0 : recv(lifeline.socket, &reply, sizeof(reply), 0);

	return size >= (ssize_t) sizeof(FrameHeader) && reply.header.kind == FRAME_END &&
		size == sizeof(FrameHeader) + reply.header.length && is_idle_and_alive(lifeline.socket);
}

const char *
sidecar_transaction(void)
{
	if (*transaction)
		return transaction;
	if (!next_transaction_has_begun())
	{
		hang_up(&lifeline);
		sidecar_request(psprintf("{\"op\":\"begin\",\"transaction\":\"%s\"}", name_next_transaction()), NULL);
		lifeline.socket = idle[--idle_count];
	}
	return strcpy(transaction, next_transaction);
}

/* Runs while the transaction ends, when nothing may wait or fail. */
void
end_sidecar_transaction(bool aborted)
{
	ShortFrame	frame = {{FRAME_JSON}};

	if (!*transaction)
		return;
	frame.header.length = snprintf(frame.json, sizeof(frame.json),
								   "{\"op\":\"end\",\"transaction\":\"%s\",\"aborted\":%d,\"next\":\"%s\"}",
								   transaction, aborted, name_next_transaction());
	*transaction = '\0';

	ssize_t		size = sizeof(FrameHeader) + frame.header.length;

	if (send(lifeline.socket, &frame, size, 0) != size)
		hang_up(&lifeline);
}

char *
request_context(bool writes)
{
	char	   *common = psprintf("\"library\":\"" PGLAKE_VERSION "\",\"role\":%u,\"settings\":%s",
								  GetOuterUserId(), request_settings());

	if (!writes)
		return common;
	return psprintf("%s,\"transaction\":\"%s\",\"origin\":\"%s\"", common, sidecar_transaction(), origin_name());
}

char *
request_in_context(const char *members, bool writes)
{
	return sidecar_request(psprintf("{%s,%s}", members, request_context(writes)), NULL);
}

/*
 * The background worker that keeps the sidecar running. The sidecar is its child, not the worker
 * itself, because the postmaster restarts the whole server when a worker is killed.
 */
#include "bridge/bridge.h"

#include <signal.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>
#ifdef __linux__
#include <sys/prctl.h>
#endif

#include "miscadmin.h"
#include "pgstat.h"
#include "postmaster/bgworker.h"
#include "postmaster/interrupt.h"
#include "storage/fd.h"
#include "storage/ipc.h"
#include "storage/latch.h"
#include "utils/guc.h"
#include "utils/timestamp.h"

#define SETTINGS_FILE WORK_DIRECTORY "/settings.json"
#define RESTART_PAUSE_MS 1000

PGDLLEXPORT void supervise_sidecar(Datum unused);

static pid_t sidecar = 0;

static void
write_settings(void)
{
	FILE	   *file = AllocateFile(SETTINGS_FILE ".new", "w");

	if (!file || fputs(sidecar_settings(), file) < 0 || FreeFile(file) != 0 ||
		rename(SETTINGS_FILE ".new", SETTINGS_FILE) != 0)
		ereport(ERROR, errcode_for_file_access(),
				errmsg("could not write file \"%s\": %m", SETTINGS_FILE));
}

static void
start_sidecar(void)
{
	const char *python = GetConfigOption("pglake.python", false, false);

	if (MakePGDirectory(WORK_DIRECTORY) != 0 && errno != EEXIST)
		ereport(ERROR, errcode_for_file_access(),
				errmsg("could not create directory \"%s\": %m", WORK_DIRECTORY));
	write_settings();

	fflush(NULL);
	sidecar = fork();
	if (sidecar < 0)
		ereport(ERROR, errmsg("could not start the pglake sidecar: %m"));
	if (sidecar > 0)
		return;

	sigset_t	none;

#ifdef __linux__
	prctl(PR_SET_PDEATHSIG, SIGKILL);
#endif
	/* A reload must not end a sidecar that has yet to set its handler. */
	signal(SIGHUP, SIG_IGN);
	sigemptyset(&none);
	sigprocmask(SIG_SETMASK, &none, NULL);
	/* DuckDB plans a query in thousands of small blocks, of which glibc keeps only 7 of a size at hand. */
	setenv("GLIBC_TUNABLES", "glibc.malloc.tcache_count=64", false);
	execl(python, python, "-P", "-m", "pglake_sidecar", (char *) NULL);
	fprintf(stderr, "could not run the pglake sidecar with \"%s\": %s\n", python, strerror(errno));
	_exit(1);
}

/* It holds nothing that matters, so there is nothing to wait for. */
static void
stop_sidecar(int code, Datum unused)
{
	if (sidecar <= 0)
		return;
	kill(sidecar, SIGKILL);
	waitpid(sidecar, NULL, 0);
	unlink(SIDECAR_SOCKET);
}

static void
wake(SIGNAL_ARGS)
{
	int			saved = errno;

	SetLatch(MyLatch);
	errno = saved;
}

void
supervise_sidecar(Datum unused)
{
	TimestampTz started = 0;

	pqsignal(SIGHUP, SignalHandlerForConfigReload);
	pqsignal(SIGTERM, SignalHandlerForShutdownRequest);
	pqsignal(SIGCHLD, wake);
	BackgroundWorkerUnblockSignals();
	before_shmem_exit(stop_sidecar, 0);

	while (!ShutdownRequestPending)
	{
		int			status;

		if (sidecar > 0 && waitpid(sidecar, &status, WNOHANG) == sidecar)
		{
			ereport(LOG, errmsg("the pglake sidecar stopped, and will be restarted"),
					errdetail_internal("%s", wait_result_to_str(status)));
			sidecar = 0;
		}
		if (sidecar <= 0 &&
			TimestampDifferenceExceeds(started, GetCurrentTimestamp(), RESTART_PAUSE_MS))
		{
			unlink(SIDECAR_SOCKET);
			started = GetCurrentTimestamp();
			start_sidecar();
		}
		if (ConfigReloadPending)
		{
			ConfigReloadPending = false;
			ProcessConfigFile(PGC_SIGHUP);
			write_settings();
			if (sidecar > 0)
				kill(sidecar, SIGHUP);
		}
		(void) WaitLatch(MyLatch, WL_LATCH_SET | WL_TIMEOUT | WL_EXIT_ON_PM_DEATH,
						 sidecar > 0 ? 10000 : 100, PG_WAIT_EXTENSION);
		ResetLatch(MyLatch);
		CHECK_FOR_INTERRUPTS();
	}
	/* Any other status would end the restarts for good, or crash the server. */
	proc_exit(1);
}

void
init_sidecar_worker(void)
{
	BackgroundWorker worker = {
		.bgw_name = "pglake sidecar supervisor",
		.bgw_type = "pglake sidecar supervisor",
		.bgw_flags = BGWORKER_SHMEM_ACCESS,
		.bgw_start_time = BgWorkerStart_ConsistentState,
		.bgw_restart_time = 1,
		.bgw_library_name = "pglake",
		.bgw_function_name = "supervise_sidecar",
	};

	RegisterBackgroundWorker(&worker);
}

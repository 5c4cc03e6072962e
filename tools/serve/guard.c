#include "serve/guard.h"

#include "common/command.h"
#include "kvkeep/crash.h"

#include <signal.h>
#include <stdatomic.h>

static const int fatal[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT};

static const char *store_path;
static atomic_bool crashed;
static _Thread_local sigjmp_buf *exit_of_thread;

static void leave_crash(int number)
{
    if (exit_of_thread) {
        crashed = true;
        siglongjmp(*exit_of_thread, 1);
    }
    signal(number, SIG_DFL);
    raise(number);
}

void guard_start(const char *store)
{
    store_path = store;
    struct sigaction action = {.sa_handler = leave_crash};
    for (size_t i = 0; i < COUNT(fatal); i++)
        sigaction(fatal[i], &action, NULL);
}

bool guard_enter(sigjmp_buf *way_out)
{
    /* A fault on a thread that blocks its signal ends the process. */
    sigset_t faults;
    sigemptyset(&faults);
    for (size_t i = 0; i < COUNT(fatal); i++)
        sigaddset(&faults, fatal[i]);
    pthread_sigmask(SIG_UNBLOCK, &faults, NULL);
    exit_of_thread = way_out;
    return !crashed;
}

kvk_status guard_leave(kvk_status status)
{
    exit_of_thread = NULL;
    return status;
}

kvk_status guard_refusal(void)
{
    return FAIL(KVK_DAMAGED,
                "the store's use was %s; stop the server, and 'kvkeep verify %s --repair --into "
                "NEW' copies the sound sessions into a new store",
                crash_description(), store_path);
}

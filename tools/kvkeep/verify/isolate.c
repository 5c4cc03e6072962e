#include "kvkeep/verify/isolate.h"

#include "kvkeep/crash.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

typedef struct outcome {
    bool finished;
    kvk_status status;
    char message[2048];
} outcome;

static _Noreturn void run_child(kvk_status (*work)(const void *), const void *context,
                                outcome *shared)
{
    crash_silence();
    shared->status = work(context);
    snprintf(shared->message, sizeof shared->message, "%s", kvk_error());
    shared->finished = true;
    _exit(EXIT_SUCCESS);
}

static kvk_status await(pid_t child, const outcome *shared)
{
    int ending = 0;
    while (waitpid(child, &ending, 0) < 0 && errno == EINTR)
        continue;
    if (shared->finished)
        return shared->status == KVK_OK ? KVK_OK : kvk_fail(shared->status, "%s", shared->message);
    if (WIFSIGNALED(ending))
        return kvk_fail(KVK_IO, "its process was ended by signal %d", WTERMSIG(ending));
    return kvk_fail(KVK_DAMAGED, "%s", crash_description());
}

static kvk_status cannot_start(void)
{
    return kvk_fail(KVK_NO_MEMORY, "cannot start a process: %s", strerror(errno));
}

kvk_status isolate(kvk_status (*work)(const void *context), const void *context)
{
    outcome *shared =
        mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (shared == MAP_FAILED)
        return cannot_start();
    pid_t child = fork();
    if (child == 0)
        run_child(work, context, shared);
    kvk_status status = child < 0 ? cannot_start() : await(child, shared);
    munmap(shared, sizeof *shared);
    return status;
}

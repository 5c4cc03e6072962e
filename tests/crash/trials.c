#include "trials.h"

#include "support/expect.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/statvfs.h>
#include <sys/wait.h>
#include <unistd.h>

#define MEMORY "/dev/shm"

TCase *add_trial_case(Suite *suite, const char *name, int64_t trials)
{
    /* A container's may be as small as 64 MiB. */
    struct statvfs memory;
    if (access(MEMORY, W_OK) == 0 && statvfs(MEMORY, &memory) == 0 &&
        memory.f_bavail * memory.f_frsize > 512 * MIB)
        setenv("TMPDIR", MEMORY, 0);
    TCase *tests = add_case(suite, name);
    tcase_set_timeout(tests, 300 + (double)trials / 2);
    return tests;
}

void *share(size_t size)
{
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    assert_that(memory != MAP_FAILED, "no shared memory");
    return memory;
}

pid_t start_child(void)
{
    pid_t child = fork();
    assert_that(child >= 0, "cannot fork");
    if (child == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    }
    return child;
}

int wait_for(pid_t child)
{
    int status = 0;
    assert_equal(waitpid(child, &status, 0), child);
    return status;
}

void end_child(bool failed, char message[MESSAGE_BYTES])
{
    snprintf(message, MESSAGE_BYTES, "%s", failed ? kvk_error() : "");
    _exit(failed ? EXIT_FAILURE : EXIT_SUCCESS);
}

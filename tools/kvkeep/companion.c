#include "kvkeep/companion.h"

#include "common/memory.h"

#include <errno.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static kvk_status execute(char *program, const char *libraries, const invocation *call)
{
    size_t count = 0;
    while (call->words[count])
        count++;
    char **argv = must(calloc(count + 2, sizeof *argv));
    argv[0] = program;
    memcpy(argv + 1, call->words, count * sizeof *argv);
    execv(program, argv);
    int cause = errno;
    free(argv);
    if (cause != ENOENT)
        return kvk_fail(KVK_IO, "cannot run %s: %s", program, strerror(cause));
    return kvk_fail(KVK_UNSUPPORTED, "%s needs %s, which is missing; build kvkeep with %s",
                    call->words[0], program, libraries);
}

/* Never by PATH, where another release or another user's program could get the credentials. */
kvk_status companion_run(const char *name, const char *libraries, const invocation *call)
{
    char *self = realpath("/proc/self/exe", NULL);
    if (!self)
        return kvk_fail(KVK_IO, "cannot find kvkeep's directory (%s); run %s %s", strerror(errno),
                        name, call->words[0]);
    char *program = formatted("%s/%s", dirname(self), name);
    free(self);
    kvk_status status = execute(program, libraries, call);
    free(program);
    return status;
}

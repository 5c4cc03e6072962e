#include "common/memory.h"
#include "kvkeep/remote/remote.h"

#include <errno.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static kvk_status execute(char *program, const invocation *call)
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
    return kvk_fail(KVK_UNSUPPORTED,
                    "%s needs %s, which is missing; build kvkeep with libcurl, libcrypto and expat",
                    call->words[0], program);
}

/* Never by PATH, where another release or another user's program could get the credentials. */
static kvk_status delegate(const invocation *call)
{
    char *self = realpath("/proc/self/exe", NULL);
    if (!self)
        return kvk_fail(KVK_IO, "cannot find kvkeep's directory (%s); run kvkeep-remote %s",
                        strerror(errno), call->words[0]);
    char *program = NULL;
    int length = asprintf(&program, "%s/kvkeep-remote", dirname(self));
    free(self);
    kvk_status status = execute(must(length < 0 ? NULL : program), call);
    free(program);
    return status;
}

kvk_status remote_push(const invocation *call)
{
    return delegate(call);
}

kvk_status remote_pull(const invocation *call)
{
    return delegate(call);
}

kvk_status remote_ls(const invocation *call)
{
    return delegate(call);
}

kvk_status remote_rm(const invocation *call)
{
    return delegate(call);
}

kvk_status remote_gc(const invocation *call)
{
    return delegate(call);
}

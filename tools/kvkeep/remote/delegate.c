#include "kvkeep/companion.h"
#include "kvkeep/remote/remote.h"

static kvk_status delegate(const invocation *call)
{
    return companion_run("kvkeep-remote", "libcurl, libcrypto and expat", call);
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

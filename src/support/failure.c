#include "support/failure.h"

#include <errno.h>

static kvk_status status_of(int error)
{
    switch (error) {
    case ENOENT:
        return KVK_NOT_FOUND;
    case ENOSPC:
    case EDQUOT:
    case EFBIG:
        return KVK_NO_SPACE;
    case ENOMEM:
        return KVK_NO_MEMORY;
    default:
        return KVK_IO;
    }
}

kvk_status kvf_fail_errno(const char *action)
{
    int error = errno;
    kvk_status status = status_of(error);
    return FAIL(status, "%s: %s%s", action, strerror(error),
                status == KVK_NO_SPACE ? "; free some space or choose another disk" : "");
}

kvk_status kvf_take_options(void *defaults, const void *options)
{
    size_t known = *(const size_t *)defaults;
    size_t given = options ? *(const size_t *)options : known;
    if (given <= sizeof given || given % sizeof given != 0)
        return FAIL(KVK_INVALID, "the options have a wrong size; start from their _init function");
    if (given > known)
        return FAIL(KVK_UNSUPPORTED, "the options are of a later release than %s; upgrade kvkeep",
                    KVK_VERSION);
    if (options)
        memcpy((size_t *)defaults + 1, (const size_t *)options + 1, given - sizeof given);
    return KVK_OK;
}

bool kvf_is_store_file(const char *path)
{
    const char *slash = strrchr(path, '/');
    const char *name = slash ? slash + 1 : path;
    return strcmp(name, "data.mdb") == 0 || strcmp(name, "lock.mdb") == 0;
}

kvk_status kvf_meter_add(kvf_meter *meter, uint64_t bytes)
{
    meter->done += bytes;
    const kvk_progress *progress = &meter->progress;
    if (progress->report && !progress->report(progress->context, meter->done, meter->total))
        return FAIL(KVK_CANCELLED, "cancelled; nothing was changed");
    return KVK_OK;
}

#include "base/failure.h"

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

kvk_status fail_errno(const char *action)
{
    int error = errno;
    kvk_status status = status_of(error);
    return FAIL(status, "%s: %s%s", action, strerror(error),
                status == KVK_NO_SPACE ? "; free some space or choose another disk" : "");
}

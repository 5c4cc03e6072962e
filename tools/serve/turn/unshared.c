/* Stands in for sharing.c in a build without the remote library. */
#include "serve/turn/sharing.h"

kvk_status sharing_open(const char *url)
{
    return FAIL(KVK_UNSUPPORTED,
                "cannot use %s: this kvkeep was built without remotes; install the development "
                "files that docs/building.md lists for them, and build it again",
                url);
}

void sharing_start(void)
{
}

void sharing_stop(void)
{
}

bool sharing_is_on(void)
{
    return false;
}

int64_t sharing_fetch(const ticket *mine)
{
    (void)mine;
    return 0;
}

void sharing_push(model *served, const owner *whose, ids tokens)
{
    (void)served;
    (void)whose;
    (void)tokens;
}

#include "home.h"

#include "common/memory.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

static kvk_status make_parents(char *path)
{
    for (char *slash = path; (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        if (mkdir(path, 0700) != 0 && errno != EEXIST)
            return kvk_fail(KVK_IO, "cannot make the directory %s: %s; name a store with --store",
                            path, strerror(errno));
        *slash = '/';
    }
    return KVK_OK;
}

kvk_status home_open(const kvk_open_options *options, kvk_store **store)
{
    const char *data = getenv("XDG_DATA_HOME");
    const char *home = getenv("HOME");
    bool has_data = data && data[0] == '/';
    if (!has_data && !(home && *home))
        return kvk_fail(KVK_INVALID, "HOME is not set; name a store with --store");
    char *path = NULL;
    int length = has_data ? asprintf(&path, "%s/kvkeep/chat", data)
                          : asprintf(&path, "%s/.local/share/kvkeep/chat", home);
    kvk_status status = make_parents(must(length < 0 ? NULL : path));
    if (status == KVK_OK)
        status = kvk_open(path, options, store);
    free(path);
    return status;
}

#include "kvkeep/remote/new_store.h"

#include "common/memory.h"
#include "common/store.h"
#include "common/text.h"

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <unistd.h>

/* Every commit changes one of the first two pages, which have at most 32 KiB each. */
typedef struct head {
    char bytes[64 << 10];
} head;

static bool read_head(int directory, head *into)
{
    int fd = openat(directory, "data.mdb", O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return false;
    memset(into, 0, sizeof *into);
    bool was_read = read(fd, into, sizeof *into) > 0;
    close(fd);
    return was_read;
}

static bool is_blank(kvk_store *store, uint64_t *margin)
{
    kvk_snapshot *snapshot = NULL;
    const kvk_usage *usage = NULL;
    bool blank = kvk_snapshot_begin(store, NULL, &snapshot) == KVK_OK &&
                 kvk_store_usage(snapshot, &usage) == KVK_OK && usage->sessions == 0 &&
                 usage->budget == 0 && usage->counters->resumes == 0;
    *margin = blank ? usage->margin : 0;
    kvk_snapshot_end(snapshot);
    return blank;
}

/* Whoever has a store open has a shared lock on its directory. So the store can be looked into only
 * before it is locked, and the heads show that nothing was committed in between. */
static bool lock_if_unused(const invocation *call, int directory, uint64_t first_margin)
{
    static head before, after;
    kvk_open_options options = call->open;
    options.access = KVK_INSPECT;
    kvk_store *store = NULL;
    uint64_t margin = 0;
    bool blank = read_head(directory, &before) &&
                 kvk_open(call->operands[0], &options, &store) == KVK_OK &&
                 is_blank(store, &margin) && margin == first_margin;
    kvk_close(store);
    return blank && flock(directory, LOCK_EX | LOCK_NB) == 0 && read_head(directory, &after) &&
           memcmp(&before, &after, sizeof before) == 0;
}

static int remove_any(const char *path, const struct stat *about, int kind, struct FTW *place)
{
    (void)about, (void)kind, (void)place;
    (void)remove(path);
    return 0;
}

static void remove_store(const char *path, int directory, bool keep_downloads)
{
    (void)unlinkat(directory, "data.mdb", 0);
    (void)unlinkat(directory, "lock.mdb", 0);
    char *downloads = formatted("%s/remote/pulls", path);
    if (!keep_downloads)
        (void)nftw(downloads, remove_any, 4, FTW_DEPTH | FTW_PHYS);
    (void)rmdir(downloads);
    free(downloads);
    (void)unlinkat(directory, "remote", AT_REMOVEDIR);
}

static bool is_missing(const char *path, const char *inside)
{
    char *whole = formatted("%s/%s", path, inside);
    bool missing = access(whole, F_OK) != 0 && errno == ENOENT;
    free(whole);
    return missing;
}

kvk_status new_store_use(const invocation *call,
                         kvk_status (*work)(const invocation *call, kvk_store *store))
{
    const char *path = call->operands[0];
    bool makes_directory = is_missing(path, "."), makes_store = is_missing(path, "data.mdb");
    bool makes_downloads = is_missing(path, "remote/pulls");
    kvk_store *store = NULL;
    uint64_t margin = 0;
    TRY(kvk_open(path, &call->open, &store));
    makes_store = makes_store && is_blank(store, &margin);
    kvk_status status = work(call, store);
    kvk_close(store);
    if (status == KVK_OK || !makes_store)
        return status;
    char *cause = must(strdup(kvk_error()));
    int directory = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (directory >= 0 && lock_if_unused(call, directory, margin)) {
        /* The next pull goes on from what an interrupted one has downloaded. */
        remove_store(path, directory,
                     !makes_downloads || status == KVK_IO || status == KVK_CANCELLED);
        if (makes_directory)
            (void)rmdir(path);
    }
    if (directory >= 0)
        close(directory);
    kvk_fail(status, "%s", cause);
    free(cause);
    return status;
}

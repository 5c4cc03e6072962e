#include "kvkeep/append/spool.h"

#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

static const char *directory(void)
{
    const char *chosen = getenv("TMPDIR");
    return chosen && *chosen ? chosen : "/tmp";
}

static kvk_status failure(void)
{
    return kvk_fail(KVK_IO, "cannot keep the input in a temporary file in %s (TMPDIR): %s",
                    directory(), strerror(errno));
}

/* tmpfile() ignores TMPDIR, and /tmp is often too small for a cache. */
static FILE *create(void)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/kvkeep-XXXXXX", directory());
    int fd = mkstemp(path);
    if (fd < 0)
        return NULL;
    unlink(path);
    FILE *file = fdopen(fd, "w+b");
    if (!file)
        close(fd);
    return file;
}

kvk_status spool_write(spool *waiting, const void *bytes, size_t count)
{
    if (!waiting->file)
        waiting->file = create();
    if (!waiting->file || fwrite(bytes, 1, count, waiting->file) != count)
        return failure();
    waiting->size += count;
    return KVK_OK;
}

kvk_status spool_map(spool *waiting)
{
    if (waiting->size == 0)
        return KVK_OK;
    if (fflush(waiting->file) != 0)
        return failure();
    void *data = mmap(NULL, waiting->size, PROT_READ, MAP_SHARED, fileno(waiting->file), 0);
    if (data == MAP_FAILED)
        return failure();
    waiting->data = data;
    return KVK_OK;
}

void spool_close(spool *waiting)
{
    if (waiting->data)
        munmap(waiting->data, waiting->size);
    if (waiting->file)
        fclose(waiting->file);
}

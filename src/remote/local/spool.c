#include "remote/local/spool.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/file.h>
#include <time.h>
#include <unistd.h>

#define CANNOT_SPOOL "cannot keep downloads in \"remote\" in the store's directory"

enum {
    ABANDONED_S = 24 * 60 * 60,
    MAX_REMOVALS = 100,
    RETRY_NS = 10 * 1000 * 1000
};

/* The pull that had the lock may have removed the folder. */
static bool lock(const kvr_folder *all, const char *name, const kvr_folder *own)
{
    struct stat opened, named;
    return flock(own->fd, LOCK_EX | LOCK_NB) == 0 && fstat(own->fd, &opened) == 0 &&
           fstatat(all->fd, name, &named, 0) == 0 && opened.st_ino == named.st_ino;
}

kvk_status kvr_spool_open(const kvr_call *call, const kvk_store *store, const char *session,
                          kvr_spool *spool)
{
    *spool = (kvr_spool){.all.fd = -1, .own.fd = -1};
    TRY(kvr_file_name(call->remote, session, &spool->name));
    if (!kvr_folder_open(store, "pulls", true, &spool->all))
        return FAIL(KVK_IO, CANNOT_SPOOL ": %s", strerror(errno));
    for (int removals = 0;;) {
        errno = 0;
        bool opened = kvr_folder_enter(&spool->all, spool->name.text, true, &spool->own);
        if (opened && lock(&spool->all, spool->name.text, &spool->own))
            return KVK_OK;
        kvr_folder_close(&spool->own);
        bool removed = errno == ENOENT && ++removals < MAX_REMOVALS;
        if (errno != 0 && errno != EEXIST && errno != EWOULDBLOCK && !removed)
            return FAIL(KVK_IO, CANNOT_SPOOL ": %s", strerror(errno));
        if (call->limits.deadline_ms > 0 && kvr_now_ms() > call->limits.deadline_ms)
            return FAIL(KVK_BUSY, "another pull of it into this store is running; try again");
        TRY(kvr_report(call));
        nanosleep(&(struct timespec){0, RETRY_NS}, NULL);
    }
}

static void remove_file(void *context, const kvr_folder *in, const char *name)
{
    (void)context;
    (void)unlinkat(in->fd, name, 0);
}

static void remove_if_abandoned(void *context, const kvr_folder *all, const char *name)
{
    (void)context;
    struct stat status;
    kvr_folder other = {.fd = -1};
    if (fstatat(all->fd, name, &status, 0) == 0 && time(NULL) - status.st_mtime > ABANDONED_S &&
        kvr_folder_enter(all, name, false, &other) && lock(all, name, &other)) {
        kvr_folder_visit(&other, remove_file, NULL);
        (void)unlinkat(all->fd, name, AT_REMOVEDIR);
    }
    kvr_folder_close(&other);
}

void kvr_spool_close(kvr_spool *spool, bool keep)
{
    if (spool->own.fd >= 0) {
        if (!keep)
            kvr_folder_visit(&spool->own, remove_file, NULL);
        (void)unlinkat(spool->all.fd, spool->name.text, AT_REMOVEDIR);
        kvr_folder_visit(&spool->all, remove_if_abandoned, NULL);
        /* A child that was forked meanwhile shares the descriptor, and would keep the lock. */
        (void)flock(spool->own.fd, LOCK_UN);
    }
    kvr_folder_close(&spool->own);
    kvr_folder_close(&spool->all);
}

kvk_status kvr_spool_fill(const kvr_spool *spool, const kvr_call *call, const kvr_piece *piece,
                          uint8_t *buffer)
{
    kvr_hex name = kvr_hex_of(&piece->hash);
    bool kept = false;
    if (kvr_folder_read(&spool->own, name.text, 0, buffer, size_of(piece)))
        TRY(kvr_piece_is(piece, buffer, &kept));
    if (kept)
        return KVK_OK;
    TRY(kvr_object_get(call, piece, buffer));
    call->traffic->bytes += size_of(piece);
    call->traffic->objects++;
    if (kvr_folder_write(&spool->own, name.text, buffer, size_of(piece)))
        return KVK_OK;
    return errno == ENOENT ? FAIL(KVK_IO, CANNOT_SPOOL ": it was removed; pull again")
                           : fail_errno(CANNOT_SPOOL);
}

kvk_status kvr_spool_read(const kvr_spool *spool, const kvr_piece *piece, size_t offset, void *out,
                          size_t size)
{
    if (!kvr_folder_read(&spool->own, kvr_hex_of(&piece->hash).text, offset, out, size))
        return FAIL(KVK_IO, CANNOT_SPOOL ": %s; pull again", strerror(errno));
    return KVK_OK;
}

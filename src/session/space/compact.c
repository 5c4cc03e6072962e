/* Compaction and backup. Both build a store inside the directory that is to have it, verify that,
 * and then move its data.mdb up. */
#include "base/arguments.h"
#include "storage/blocks/rewrite.h"
#include "storage/env/holes.h"
#include "storage/env/replace.h"
#include "storage/platform.h"

static kvk_status build(txn *from, const char *path, const kvk_progress *progress)
{
    kvk_open_options options = kvk_open_options_init();
    options.durability = KVK_NO_SYNC;
    options.allow_network = true;
    kvk_store *built = NULL;
    TRY(kvk_open(path, &options, &built));
    kvk_status status = rewrite_into(from, built, progress ? progress : &(kvk_progress){0});
    if (status == KVK_OK)
        status = kvk_verify(built, NULL);
    kvk_close(built);
    return status;
}

typedef struct job {
    replacement place;
    const kvk_progress *progress;
} job;

static kvk_status build_in(txn *from, void *context)
{
    const job *work = context;
    TRY(txn_check_pages(from));
    kvk_status status = build(from, work->place.inner, work->progress);
    if (status == KVK_DAMAGED)
        return FAIL(status, "%s; repair the store first", kvk_error());
    return status == KVK_OK ? replacement_finish(&work->place, from->env) : status;
}

/* If this fails, the copy says what is wrong. */
static void make_room_for_copy(const kvk_store *store)
{
    struct stat file;
    uint64_t size = 0, available = 0;
    if (fstat(store->env->file, &file) == 0 && platform_disk(store->env->file, &size, &available) &&
        available / 2 < (uint64_t)file.st_size)
        (void)holes_give_back(store, SIZE_MAX);
}

kvk_status kvk_compact(const char *path, const kvk_open_options *options,
                       const kvk_progress *progress)
{
    kvk_open_options writing = kvk_open_options_init();
    TRY(options_take(&writing, options, "kvk_open_options"));
    writing.access = KVK_WRITE;
    kvk_store *store = NULL;
    TRY(kvk_open(path, &writing, &store));
    make_room_for_copy(store);
    job work = {.progress = progress};
    kvk_status status = replacement_begin_in_place(store->env, &work.place);
    if (status == KVK_OK) {
        status = txn_read(store, build_in, &work);
        replacement_end(&work.place);
    }
    kvk_close(store);
    return status;
}

kvk_status kvk_backup(kvk_store *store, const char *path, const kvk_progress *progress)
{
    REQUIRE(store);
    REQUIRE(path);
    TRY(env_check_owner(store->env));
    job work = {.progress = progress};
    TRY(replacement_begin_new(path, &work.place));
    kvk_status status = txn_read(store, build_in, &work);
    replacement_end(&work.place);
    return status;
}

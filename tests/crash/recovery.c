#include "recovery.h"

#include "stages.h"
#include "support/content.h"
#include "support/files.h"
#include "support/model_store.h"

#include <limits.h>
#include <stdio.h>

static const char *const probe = "probe";

/* Advances *index to the first world that has what the store has. */
static kvk_status find_world(const recovery *after, kvk_store *handle, size_t *index)
{
    kvk_snapshot *snapshot = NULL;
    CHECKED(kvk_snapshot_begin(handle, NULL, &snapshot));
    kvk_status status = compare_store(&after->allowed[*index]->store, snapshot);
    while (status != KVK_OK && *index + 1 < after->allowed_count)
        status = compare_store(&after->allowed[++*index]->store, snapshot);
    kvk_snapshot_end(snapshot);
    if (status != KVK_OK)
        return kvk_fail(status, "a change is lost or half applied: %s", kvk_error());
    return KVK_OK;
}

static kvk_status compare_probe(kvk_store *handle, const model_session *expected)
{
    kvk_snapshot *snapshot = NULL;
    const kvk_session *session = NULL;
    CHECKED(kvk_snapshot_begin(handle, NULL, &snapshot));
    kvk_status status = kvk_find(snapshot, probe, &session);
    if (status == KVK_OK)
        status = compare_description(expected, session);
    if (status == KVK_OK)
        status = compare_content(session, expected->salts, expected->state_salt);
    kvk_snapshot_end(snapshot);
    return status;
}

/* The same for the exported file, which is compared by importing it. */
static kvk_status find_export(const recovery *after, kvk_store *handle, size_t *index)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/" EXPORT_NAME, after->site);
    bool present = exists(path);
    if (present)
        CHECKED(import_file(handle, probe, path));
    for (; *index < after->allowed_count; ++*index) {
        const model_session *expected = &after->allowed[*index]->exported;
        if (!present && !expected->layout)
            return KVK_OK;
        if (present && expected->layout && compare_probe(handle, expected) == KVK_OK)
            return kvk_delete(handle, &probe, 1);
    }
    return kvk_fail(CONTENT_DIFFERS, "the exported file is %s", present ? "wrong" : "lost");
}

static void keep_problem(void *message, const char *session, const char *problem)
{
    snprintf(message, PATH_MAX, "%s: %s", session ? session : "the store", problem);
}

static kvk_status verify(kvk_store *handle)
{
    char message[PATH_MAX] = "";
    kvk_verify_options options = kvk_verify_options_init();
    options.problem = keep_problem;
    options.context = message;
    kvk_status status = kvk_verify(handle, &options);
    return status == KVK_OK ? KVK_OK : kvk_fail(status, "%s (%s)", kvk_error(), message);
}

static kvk_status write_next(kvk_store *handle)
{
    const double number = 1;
    uint64_t stages = 0;
    /* A step that set a budget may not have lived to lift it. */
    CHECKED(kvk_set_budget(handle, 0));
    CHECKED(kvk_append_vector(handle, probe, &number, 1, &number, 1, KVK_NO_WINDOW, NULL));
    CHECKED(count_stages(handle, &stages));
    if (stages > 0)
        return kvk_fail(CONTENT_DIFFERS, "the next writer left a dead process's stage");
    return kvk_delete(handle, &probe, 1);
}

static kvk_status open_existing(const char *path, kvk_store **handle)
{
    kvk_open_options options = kvk_open_options_init();
    options.access = KVK_WRITE;
    options.durability = KVK_NO_SYNC;
    return kvk_open(path, &options, handle);
}

static kvk_status check_copy(const recovery *after, const char *path, size_t index)
{
    recovery only = {.allowed = {after->allowed[index]}, .allowed_count = 1};
    kvk_store *copy = NULL;
    CHECKED(open_existing(path, &copy));
    kvk_status status = find_world(&only, copy, &(size_t){0});
    if (status == KVK_OK)
        status = verify(copy);
    kvk_close(copy);
    return status;
}

/* It is whole. Or it is absent, and what is left of it does not hinder the next attempt. */
static kvk_status check_backup(const recovery *after, kvk_store *handle, size_t index)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", after->site, after->last->backup);
    kvk_status status = check_copy(after, path, after->allowed_count - 1);
    if (status != KVK_NOT_FOUND || after->acknowledged)
        return status == KVK_OK ? KVK_OK : kvk_fail(status, "in the backup: %s", kvk_error());
    CHECKED(kvk_backup(handle, path, NULL));
    return check_copy(after, path, index);
}

/* What is left of a compaction holds deleted data too, so the next one must take it away. */
static kvk_status compact_again(const recovery *after, const char *path, size_t index)
{
    char litter[PATH_MAX];
    snprintf(litter, sizeof litter, "%s/" STORE_NAME "/rewrite.tmp", after->site);
    if (!exists(litter))
        return KVK_OK;
    CHECKED(kvk_compact(path, NULL, NULL));
    if (exists(litter))
        return kvk_fail(CONTENT_DIFFERS, "a compaction left %s", litter);
    return check_copy(after, path, index);
}

static kvk_status check_store(const recovery *after, kvk_store *handle, recovered *found)
{
    uint64_t stages = 0;
    CHECKED(count_stages(handle, &stages));
    found->had_stage = stages > 0;
    CHECKED(find_world(after, handle, &found->world));
    CHECKED(verify(handle));
    CHECKED(write_next(handle));
    /* If a writer dies between its last write and telling LMDB's lock file, then while others have
     * the store open, its commit shows only once the next writer has come. */
    CHECKED(find_world(after, handle, &found->world));
    CHECKED(verify(handle));
    if (after->last->kind == ACTION_BACKUP)
        return check_backup(after, handle, found->world);
    return after->last->kind == ACTION_EXPORT ? find_export(after, handle, &found->world) : KVK_OK;
}

kvk_status recover(const recovery *after, recovered *found)
{
    *found = (recovered){0};
    if (after->survivor)
        return check_store(after, after->survivor, found);

    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/" STORE_NAME, after->site);
    kvk_store *handle = NULL;
    kvk_status status = open_existing(path, &handle);
    if (status == KVK_NOT_FOUND && !after->allowed[0]->has_store) {
        kvk_open_options options = kvk_open_options_init();
        options.durability = KVK_NO_SYNC;
        status = kvk_open(path, &options, &handle);
    } else {
        while (found->world + 1 < after->allowed_count && !after->allowed[found->world]->has_store)
            found->world++;
    }
    if (status == KVK_OK)
        status = check_store(after, handle, found);
    kvk_close(handle);
    if (status == KVK_OK && after->last->kind == ACTION_COMPACT &&
        !after->allowed[found->world]->open_elsewhere)
        status = compact_again(after, path, found->world);
    return status;
}

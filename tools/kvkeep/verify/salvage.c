#include "common/memory.h"
#include "common/text.h"
#include "kvkeep/progress.h"
#include "kvkeep/verify/findings.h"
#include "kvkeep/verify/isolate.h"
#include "kvkeep/verify/verify.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

typedef struct salvage {
    invocation old; /* opens the damaged store */
    const char *into;
    kvk_open_options writing;
    const char *name; /* of the session being copied */
} salvage;

static bool find_data_file(const char *store, struct stat *file)
{
    char *path = formatted("%s/data.mdb", store);
    bool found = stat(path, file) == 0;
    free(path);
    return found;
}

kvk_status verify_check_new(const char *into)
{
    struct stat file;
    if (find_data_file(into, &file))
        return kvk_fail(KVK_CONFLICT, "%s holds a store already; --into needs a new directory",
                        into);
    return KVK_OK;
}

static kvk_status copy_from(const salvage *job, kvk_snapshot *snapshot)
{
    const kvk_session *session = NULL;
    TRY(kvk_find(snapshot, job->name, &session));
    kvk_store *to = NULL;
    TRY(kvk_open(job->into, &job->writing, &to));
    kvk_progress progress = progress_begin("copying");
    kvk_status status = progress_end(kvk_copy(session, to, job->name, &progress));
    kvk_close(to);
    return status;
}

static kvk_status copy_session(const void *context)
{
    const salvage *job = context;
    kvk_store *from = NULL;
    kvk_snapshot *snapshot = NULL;
    TRY(kvk_open(job->old.operands[0], &job->old.open, &from));
    kvk_status status = kvk_snapshot_begin(from, NULL, &snapshot);
    if (status == KVK_OK)
        status = copy_from(job, snapshot);
    kvk_snapshot_end(snapshot);
    kvk_close(from);
    return status;
}

static kvk_status note_outcome(const salvage *job, kvk_status status, const verdict *found)
{
    bool named = job->old.operand_count > 1;
    if (status == KVK_CANCELLED || status == KVK_NO_SPACE || status == KVK_BUSY)
        return status;
    if (status == KVK_OK)
        json_array_append_new(found->copied, text_json(job->name));
    else if (status != KVK_NOT_FOUND || named)
        findings_add(found->lost, job->name, kvk_error());
    else if (json_array_size(found->problems) > 0)
        findings_add(found->not_found, job->name,
                     "deleted or renamed earlier, or else lost with its name");
    return KVK_OK;
}

static kvk_status copy_each(salvage *job, const json_t *names, const verdict *found)
{
    for (size_t i = 0; i < json_array_size(names); i++) {
        job->name = json_string_value(json_array_get(names, i));
        TRY(progress_step(0, 0));
        TRY(note_outcome(job, isolate(copy_session, job), found));
    }
    return KVK_OK;
}

static kvk_status search_names(kvk_store *store, json_t *names)
{
    kvk_snapshot *snapshot = NULL;
    const char *const *listed = NULL;
    size_t count = 0;
    TRY(kvk_snapshot_begin(store, NULL, &snapshot));
    kvk_status status = kvk_list(snapshot, &listed, &count);
    for (size_t i = 0; status == KVK_OK && i < count; i++)
        json_array_append_new(names, text_json(listed[i]));
    kvk_snapshot_end(snapshot);
    return status;
}

static kvk_status choose_names(const invocation *old, json_t *names)
{
    kvk_store *store = NULL;
    TRY(kvk_open(old->operands[0], &old->open, &store));
    for (size_t i = 1; i < old->operand_count; i++)
        json_array_append_new(names, text_json(old->operands[i]));
    kvk_status status = old->operand_count == 1 ? search_names(store, names) : KVK_OK;
    kvk_close(store);
    return status;
}

/* It is to take the old one's place, so it gets the same permissions. */
static kvk_status create_new(const salvage *job)
{
    kvk_open_options creating = job->writing;
    creating.access = KVK_CREATE;
    struct stat old;
    if (find_data_file(job->old.operands[0], &old))
        creating.mode |= old.st_mode & 0066U;
    kvk_store *store = NULL;
    TRY(kvk_open(job->into, &creating, &store));
    kvk_close(store);
    return KVK_OK;
}

kvk_status verify_salvage(const invocation *call, const char *into, const verdict *found)
{
    salvage job = {.old = *call, .into = into, .writing = call->open};
    job.old.open.access = KVK_SALVAGE;
    job.writing.access = KVK_WRITE;
    json_t *names = json_array();
    kvk_status status = choose_names(&job.old, names);
    if (status == KVK_OK)
        status = create_new(&job);
    if (status == KVK_OK) {
        progress_begin(NULL);
        status = progress_end(copy_each(&job, names, found));
    }
    json_decref(names);
    return status;
}

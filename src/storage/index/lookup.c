#include "storage/index/lookup.h"

#include <stdlib.h>

kvk_status fail_no_session(const char *name)
{
    return FAIL(KVK_NOT_FOUND, "there is no session \"%s\"; list the store to see its sessions",
                name);
}

kvk_status fail_name_taken(const char *name)
{
    return FAIL(KVK_CONFLICT, "session \"%s\" already exists; delete it, or choose another name",
                name);
}

kvk_status session_find(txn *in, const char *name, arena *memory, stored_session *found)
{
    TRY(error_in_session(name_find(in, name, &found->id), name));
    if (found->id == 0)
        return fail_no_session(name);
    return error_in_session(session_load(in, memory, found), name);
}

static int by_text(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

void names_sort(const char **names, size_t count)
{
    qsort((void *)names, count, sizeof *names, by_text);
}

kvk_status session_names(txn *in, arena *memory, const char *const **names, size_t *count)
{
    const char **found = NULL;
    kvk_usage usage = {0};
    TRY(txn_measure(in, &usage));
    if (in->totals.sessions > usage.file_bytes / sizeof *found)
        return FAIL_DAMAGED("the count of sessions");
    ALLOC(memory, found, in->totals.sessions + 1);
    key prefix = key_kind(KIND_NAME);
    scan at;
    TRY(scan_begin(in, &at, &prefix));
    for (*count = 0; at.value.data && *count < in->totals.sessions; ++*count) {
        TRY(arena_text(memory, at.key.bytes + 1, at.key.size - 1, &found[*count]));
        TRY(scan_next(in, &at));
    }
    if (at.value.data || *count != in->totals.sessions)
        return FAIL_DAMAGED("the list of sessions");
    *names = found;
    return KVK_OK;
}

kvk_status sessions_visit(txn *in, session_visitor *visit, void *context)
{
    key prefix = key_kind(KIND_NAME);
    scan at;
    TRY(scan_begin(in, &at, &prefix));
    while (at.value.data) {
        char name[KEY_CAPACITY] = {0};
        arena memory = {0};
        memcpy(name, at.key.bytes + 1, at.key.size - 1);
        kvk_status status = visit(in, name, &memory, context);
        arena_free(&memory);
        TRY(status);
        TRY(scan_next(in, &at));
    }
    return KVK_OK;
}

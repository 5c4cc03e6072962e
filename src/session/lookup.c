#include "session/lookup.h"

#include "storage/platform.h"

#include <stdlib.h>

kvk_status fail_no_session(const char *name)
{
    return FAIL(KVK_NOT_FOUND, "there is no session \"%s\"; list the store to see its sessions",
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
    uint64_t file_bytes = 0;
    TRY(txn_file_bytes(in, &file_bytes));
    if (in->totals.sessions > file_bytes / sizeof *found)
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

kvk_status session_touch(txn *in, stored_session *changed)
{
    header_fields *header = &changed->header;
    header->revision = txn_new_revision(in);
    header->changed_ms = platform_date();
    if (header->epoch == 0)
        header->epoch = header->revision;
    if (header->created_ms == 0)
        header->created_ms = header->changed_ms;
    return header_put(in, changed);
}

kvk_status session_delete(txn *in, const char *name)
{
    key filed = key_name(name);
    slice value;
    TRY(table_get(in, &filed, &value));
    if (!value.data)
        return fail_no_session(name);
    /* A damaged name could lead to another session's records, so those stay for a repair. */
    uint64_t id = 0;
    if (name_parse(&filed, value, &id) == KVK_OK)
        TRY(session_erase(in, id));
    in->totals.sessions--;
    return table_delete(in, &filed);
}

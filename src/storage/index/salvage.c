#include "storage/index/salvage.h"

#include "storage/env/pages.h"
#include "storage/index/lookup.h"

typedef struct finding {
    struct finding *earlier;
    const char *name;
} finding;

typedef struct search {
    arena *memory;
    finding *latest;
    size_t count;
} search;

static kvk_status consider(void *context, slice bytes, slice value)
{
    search *found = context;
    if (bytes.size < 2 || bytes.size > 1 + KVK_MAX_NAME || bytes.data[0] != KIND_NAME)
        return KVK_OK;
    key name = key_empty(TABLE_INDEX);
    name.size = bytes.size;
    memcpy(name.bytes, bytes.data, bytes.size);
    uint64_t id = 0;
    if (name_parse(&name, value, &id) != KVK_OK)
        return KVK_OK;
    finding *added = NULL;
    ALLOC(found->memory, added, 1);
    added->earlier = found->latest;
    found->latest = added;
    found->count++;
    return arena_text(found->memory, bytes.data + 1, bytes.size - 1, &added->name);
}

kvk_status salvage_names(txn *in, arena *memory, const char *const **names, size_t *count)
{
    search found = {.memory = memory};
    TRY(pages_search(in->env->file, in->env->page_size, consider, &found));
    const char **all = NULL;
    ALLOC(memory, all, found.count + 1);
    size_t filled = 0;
    for (const finding *at = found.latest; at; at = at->earlier)
        all[filled++] = at->name;
    names_sort(all, filled);
    *count = 0;
    for (size_t i = 0; i < filled; i++)
        if (*count == 0 || strcmp(all[*count - 1], all[i]) != 0)
            all[(*count)++] = all[i];
    *names = all;
    return KVK_OK;
}

/* What a llama.cpp file says beyond its cache. */
#include "formats/slot/slot.h"

#include <stdio.h>

enum {
    NUMBER_ROOM = sizeof " -2147483648",
    MAX_UNREAD = 1 << 18
};

/* A server would take those of a prompt cache for cached, so they are left out. */
static kvk_status list_unread(kvk_file *file, const char **list)
{
    const kvf_slot *slot = file->reader;
    int64_t position = file->cache.position, unread = slot->token_count - position;
    if (unread <= 0 || slot->prompt_cache || slot->only_front)
        return KVK_OK;
    if (unread > MAX_UNREAD)
        return FAIL(KVK_LIMIT, "%" PRId64 " of its tokens have no cells, past the limit of %d",
                    unread, MAX_UNREAD);
    int32_t *ids = arena_alloc(&file->memory, (size_t)unread, sizeof *ids);
    char *text = arena_alloc(&file->memory, (size_t)unread + 1, NUMBER_ROOM);
    if (!ids || !text)
        return FAIL_MEMORY();
    TRY(file->read(file, NULL, KVK_PART_IDS, 0, (kvk_range){position, slot->token_count}, ids));
    *list = text;
    text += snprintf(text, NUMBER_ROOM, "%" PRIu32, (uint32_t)position);
    for (int64_t i = 0; i < unread; i++)
        text += snprintf(text, NUMBER_ROOM, " %" PRId32, ids[i]);
    return KVK_OK;
}

typedef struct metadata {
    kvk_field fields[8];
    char numbers[8][NUMBER_ROOM];
    size_t count;
} metadata;

/* A field with no value removes what an earlier file left. */
static void add_number(metadata *all, const char *key, bool present, uint32_t number)
{
    char *text = all->numbers[all->count];
    (void)snprintf(text, NUMBER_ROOM, "%" PRIu32, number);
    all->fields[all->count++] = (kvk_field){key, present ? text : NULL};
}

kvk_status kvf_slot_annotate(kvk_file *file)
{
    const kvf_slot *slot = file->reader;
    const kvg_state *state = &slot->state;
    const kvg_section *first = state->sections, *window = window_section_of(state);
    const char *unread = NULL;
    TRY(list_unread(file, &unread));
    metadata *all = arena_alloc(&file->memory, 1, sizeof *all);
    if (!all)
        return FAIL_MEMORY();
    uint32_t window_cells = window ? window->cell_count : first->cell_count;
    add_number(all, KVF_SLOT_PACKED, slot->packed, 1);
    add_number(all, KVF_SLOT_SEQUENCE, !first->recurrent, (uint32_t)state->sequence);
    add_number(all, KVF_SLOT_STREAM, !first->recurrent, first->stream);
    add_number(all, KVF_SLOT_STREAMS, !first->recurrent, first->streams);
    all->fields[all->count++] = (kvk_field){KVF_SLOT_UNREAD, unread};
    add_number(all, KVF_SLOT_TRANSPOSED, !first->recurrent, first->transposed);
    add_number(all, KVF_SLOT_VERSION, true, slot->version);
    add_number(all, KVF_SLOT_WINDOW_CELLS, window_cells < first->cell_count, window_cells);
    file->cache.metadata = all->fields;
    file->cache.metadata_count = all->count;
    return KVK_OK;
}

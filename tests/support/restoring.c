#include "support/restoring.h"

#include <stdio.h>
#include <stdlib.h>

static void grow_in_steps(const kvk_layout *layout, const int64_t *steps, size_t count)
{
    for (int64_t done = 0, i = 0; done < LARGE_TOKENS; i++) {
        int64_t step = steps[(size_t)i % count];
        done =
            grow("chat", layout, step < LARGE_TOKENS - done ? step : LARGE_TOKENS - done).position;
        if (i % 3 == 0)
            grow("other", &plain_layout, 80);
    }
}

void write_large(past how)
{
    shape built = {0};
    for (int i = 0; i < LARGE_LAYERS; i++) {
        shape_add_attention(&built, 1, KVK_F16, 8, 64);
        if (how == SLIDING && i % 3 == 1)
            shape_slide(&built, 900, 3);
    }
    const kvk_layout *layout = &built.layout;
    if (how == IN_BULK) {
        grow("chat", layout, LARGE_TOKENS);
    } else if (how == BY_TOKEN) {
        grow_in_steps(layout, (const int64_t[]){1}, 1);
    } else if (how == FORKED) {
        grow("parent", layout, 1000);
        assert_ok(kvk_fork(store, "parent", "chat", 777, NULL, NULL));
        grow("chat", layout, LARGE_TOKENS - 777);
    } else {
        grow_in_steps(layout, (const int64_t[]){301, 1, 1, 17, 1, 130, 2, 60}, 8);
    }
    if (how == GAPPED)
        assert_ok(kvk_trim(store, "chat", LARGE_TOKENS - 111, 5, NULL));
}

kvk_snapshot *begin_with_threads(uint32_t threads)
{
    kvk_read_options options = kvk_read_options_init();
    options.threads = threads;
    kvk_snapshot *snapshot = NULL;
    assert_ok(kvk_snapshot_begin(store, &options, &snapshot));
    return snapshot;
}

static kvk_ranges positions_read(const kvk_session *session, const restore_plan *plan, size_t index)
{
    kvk_ranges positions = {.count = 1};
    if (plan->range)
        positions.at[0] = *plan->range;
    else
        assert_ok(kvk_held(session, (uint32_t)index / 2, &positions));
    return positions;
}

restore *restore_new(const kvk_session *session, restore_plan plan)
{
    restore *room = allocate(sizeof *room);
    room->plan = plan;
    for (size_t i = 0; i < COUNT(room->buffers); i++) {
        kvk_ranges positions = positions_read(session, &plan, i);
        buffer *rows = &room->buffers[i];
        *rows = buffer_new(&session->layout.layers[i / 2].tensors[i % 2],
                           kvk_ranges_size(&positions), plan.form);
        size_t start = (size_t)(rows->data - rows->memory) + plan.shift;
        free(rows->memory);
        rows->memory = allocate(rows->size += plan.shift);
        rows->data = rows->memory + start;
        if (!(plan.omitted >> i & 1U))
            room->outputs[i] = buffer_output(rows);
    }
    return room;
}

void restore_clear(restore *room)
{
    for (size_t i = 0; i < COUNT(room->buffers); i++)
        memset(room->buffers[i].memory, 0, room->buffers[i].size);
}

void restore_free(restore *room)
{
    for (size_t i = 0; i < COUNT(room->buffers); i++)
        free(room->buffers[i].memory);
    free(room);
}

kvk_status restore_run(restore *room, kvk_snapshot *snapshot, const kvk_arrivals *arrivals)
{
    const kvk_session *session = find_session(snapshot, "chat");
    size_t count = COUNT(room->outputs);
    return arrivals ? kvk_read_in_order(session, room->plan.range, room->outputs, count, arrivals)
                    : kvk_read(session, room->plan.range, room->outputs, count);
}

restore *restore_expected(restore_plan plan)
{
    kvk_snapshot *snapshot = begin_snapshot(store);
    const kvk_session *session = find_session(snapshot, "chat");
    restore *room = restore_new(session, plan);
    for (size_t i = 0; i < COUNT(room->buffers); i++) {
        kvk_ranges positions = positions_read(session, &plan, i);
        int64_t row = 0;
        for (size_t r = 0; room->outputs[i].data && r < positions.count; r++)
            for (int64_t p = positions.at[r].begin; p < positions.at[r].end; p++)
                buffer_fill(&room->buffers[i], row++, 0, &session->layout.layers[i / 2], p);
    }
    kvk_snapshot_end(snapshot);
    return room;
}

void assert_same_layer(const restore *actual, const restore *expected, uint32_t layer)
{
    for (uint32_t i = 2 * layer; i < 2 * layer + 2; i++)
        assert_bytes(actual->buffers[i].memory, expected->buffers[i].memory,
                     expected->buffers[i].size);
}

void assert_same_layers(const restore *actual, const restore *expected)
{
    for (uint32_t layer = 0; layer < LARGE_LAYERS; layer++)
        assert_same_layer(actual, expected, layer);
}

static bool go_on(void *context, uint32_t layer)
{
    (void)context;
    (void)layer;
    return true;
}

const kvk_arrivals ignored_arrivals = {go_on, NULL};

void flip_in_view(const void *byte)
{
    FILE *maps = fopen("/proc/self/maps", "re");
    assert_that(maps, "cannot list the maps");
    int64_t offset = -1;
    for (char line[4096]; offset < 0 && fgets(line, sizeof line, maps);) {
        char *rest = NULL;
        uintptr_t begin = strtoull(line, &rest, 16), end = strtoull(rest + 1, &rest, 16);
        if (begin <= (uintptr_t)byte && (uintptr_t)byte < end && strstr(rest, DATA_PATH))
            offset =
                (int64_t)((uintptr_t)byte - begin + strtoull(rest + strlen(" r--s"), NULL, 16));
    }
    fclose(maps);
    assert_that(offset >= 0, "the view is not in the map");
    flip_bit(DATA_PATH, offset);
}

#include "demo.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

/* Worked out here rather than asked of the library, which is what is being checked. */
static kvk_ranges expected_positions(const demo_setup *demo, int64_t position)
{
    int64_t oldest = position - demo->window;
    if (oldest <= demo->sinks)
        return (kvk_ranges){1, {{0, position}}};
    if (demo->sinks == 0)
        return (kvk_ranges){1, {{oldest, position}}};
    return (kvk_ranges){2, {{0, demo->sinks}, {oldest, position}}};
}

static kvk_status compare_held(const kvk_session *session, const kvk_ranges *expected)
{
    for (uint32_t layer = 0; layer < session->layout.layer_count; layer++) {
        kvk_ranges held;
        kvk_status status = kvk_held(session, layer, &held);
        if (status != KVK_OK)
            return status;
        if (held.count != expected->count ||
            memcmp(held.at, expected->at, held.count * sizeof *held.at) != 0)
            return kvk_fail(KVK_CONFLICT,
                            "layer %u holds other positions than the window and sinks call for",
                            layer);
    }
    return KVK_OK;
}

/* `rows` has room for one token of every tensor. */
static kvk_status compare_token(const capture *cache, const kvk_session *session, int64_t position,
                                uint8_t *rows)
{
    kvk_output outputs[CAPTURE_MAX_TENSORS];
    for (size_t i = 0; i < cache->tensor_count; i++)
        outputs[i] = (kvk_output){.data = rows + i * cache->heads * cache->head_bytes, .rows = 1};
    kvk_range token = {position, position + 1};
    int32_t id = -1;
    kvk_status status = kvk_read(session, &token, outputs, cache->tensor_count);
    if (status == KVK_OK)
        status = kvk_read_ids(session, &token, &id);
    if (status != KVK_OK)
        return status;

    if (id != cache->ids[position])
        return kvk_fail(KVK_DAMAGED, "the id at position %" PRId64 " differs", position);
    for (size_t i = 0; i < cache->tensor_count; i++)
        for (uint32_t head = 0; head < cache->heads; head++, rows += cache->head_bytes)
            if (memcmp(rows, capture_at(cache, i, head, position), cache->head_bytes) != 0)
                return kvk_fail(KVK_DAMAGED, "the %s of layer %zu differ at position %" PRId64,
                                cache->tensors[i % 2].name, i / 2, position);
    return KVK_OK;
}

static void print_equal(const capture *cache, const kvk_ranges *held, size_t token_bytes)
{
    printf("positions");
    for (size_t i = 0; i < held->count; i++)
        printf("%s %" PRId64 "-%" PRId64, i ? " and" : "", held->at[i].begin, held->at[i].end - 1);
    printf(" of %zu layers: all %zu bytes and %" PRId64 " ids equal the capture\n",
           cache->layout.layer_count, (size_t)kvk_ranges_size(held) * token_bytes,
           kvk_ranges_size(held));
}

static kvk_status compare_session(const demo_setup *demo, const kvk_session *session)
{
    const capture *cache = demo->cache;
    if (session->position > cache->tokens)
        return kvk_fail(KVK_CONFLICT, "the session is longer than the capture");
    kvk_ranges held = expected_positions(demo, session->position);
    kvk_status status = kvk_check(session, &cache->model, &cache->layout);
    if (status == KVK_OK)
        status = compare_held(session, &held);
    if (status != KVK_OK)
        return status;

    size_t token_bytes = cache->tensor_count * cache->heads * cache->head_bytes;
    uint8_t *rows = malloc(token_bytes);
    if (!rows)
        return kvk_fail(KVK_NO_MEMORY, "out of memory");
    for (size_t i = 0; i < held.count; i++)
        for (int64_t at = held.at[i].begin; status == KVK_OK && at < held.at[i].end; at++)
            status = compare_token(cache, session, at, rows);
    free(rows);
    if (status == KVK_OK)
        print_equal(cache, &held, token_bytes);
    return status;
}

kvk_status demo_compare(const demo_setup *demo)
{
    kvk_snapshot *snapshot;
    kvk_status status = kvk_snapshot_begin(demo->store, NULL, &snapshot);
    if (status != KVK_OK)
        return status;
    const kvk_session *session;
    status = kvk_find(snapshot, demo->session, &session);
    if (status == KVK_OK)
        status = compare_session(demo, session);
    kvk_snapshot_end(snapshot);
    return status;
}

#include "demo.h"

#include <inttypes.h>
#include <stdio.h>

static kvk_status find_resume_position(const demo_setup *demo, int64_t *position)
{
    kvk_snapshot *snapshot;
    kvk_status status = kvk_snapshot_begin(demo->store, NULL, &snapshot);
    if (status != KVK_OK)
        return status;
    const kvk_session *session;
    status = kvk_find(snapshot, demo->session, &session);
    *position = status == KVK_OK ? session->resume_position : 0;
    kvk_snapshot_end(snapshot);
    return status == KVK_NOT_FOUND ? KVK_OK : status;
}

static kvk_status append_token(const demo_setup *demo, int64_t position)
{
    const capture *cache = demo->cache;
    kvk_input inputs[CAPTURE_MAX_TENSORS];
    for (size_t i = 0; i < cache->tensor_count; i++)
        inputs[i] = (kvk_input){
            .data = capture_at(cache, i, 0, position),
            .head_stride = cache->tokens * (ptrdiff_t)cache->head_bytes,
        };

    kvk_update update = kvk_update_init(demo->session);
    update.model = &cache->model;
    update.layout = &cache->layout;
    update.expect_position = position;
    update.tokens = 1;
    update.inputs = inputs;
    update.input_count = cache->tensor_count;
    update.ids = &cache->ids[position];
    update.window = demo->window;
    update.sinks = demo->sinks;

    kvk_change change;
    kvk_status status = kvk_append(demo->store, &update, &change);
    if (status != KVK_OK)
        return status;
    printf("token %2" PRId64 "  id %5" PRId32 "  held %2" PRId64 "  evicted %" PRId64 "\n",
           position, cache->ids[position], change.seq_len, change.evicted_count);
    fflush(stdout);
    return KVK_OK;
}

static bool next_line(void)
{
    int c;
    while ((c = getchar()) != EOF)
        if (c == '\n')
            return true;
    return false;
}

kvk_status demo_stream(const demo_setup *demo)
{
    int64_t position = 0;
    kvk_status status = find_resume_position(demo, &position);
    while (status == KVK_OK && position < demo->cache->tokens && next_line())
        status = append_token(demo, position++);
    return status;
}

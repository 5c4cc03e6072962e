#include "remote/download_window.h"

#include <stdlib.h>
#include <sys/mman.h>

enum {
    /* The store fills a block layer by layer, so it goes to and fro among that block's objects. */
    BLOCK_BYTES = 16 * MIB,
    MAX_BEHIND = 16,
    AHEAD_BYTES = 4 * MIB, /* for each connection */
    HUGE_PAGE = 2 * MIB
};

static uint8_t *slot_of(const kvr_download_window *window, size_t index)
{
    return window->slots + index % window->slot_count * window->slot_bytes;
}

static kvk_status download(void *context, size_t index, const kvr_call *call, void *buffer)
{
    (void)buffer;
    const kvr_download_window *window = context;
    TRY(kvr_spool_fill(window->spool, call, window->pieces[index], slot_of(window, index)));
    call->traffic->done += size_of(window->pieces[index]);
    return KVK_OK;
}

static kvk_status make_slots(kvr_download_window *window, size_t count, size_t lead)
{
    size_t behind = (size_t)min64(MAX_BEHIND, (int64_t)(BLOCK_BYTES / window->slot_bytes) + 1);
    window->slot_count = lead + behind;
    size_t size = (count < window->slot_count ? count : window->slot_count) * window->slot_bytes;
    void *slots = NULL;
    if (posix_memalign(&slots, size < HUGE_PAGE ? sizeof(void *) : HUGE_PAGE, size + 1) != 0)
        return FAIL_MEMORY();
    window->slots = slots;
#ifdef MADV_HUGEPAGE
    if (size >= HUGE_PAGE)
        (void)madvise(slots, size, MADV_HUGEPAGE);
#endif
    return KVK_OK;
}

kvk_status kvr_window_start(kvr_download_window *window, const kvr_call *call,
                            const kvr_spool *spool, kvr_piece *const *pieces, size_t count)
{
    *window = (kvr_download_window){.spool = spool, .pieces = pieces, .slot_bytes = 1};
    for (size_t i = 0; i < count; i++)
        if (size_of(pieces[i]) > window->slot_bytes)
            window->slot_bytes = size_of(pieces[i]);
    int64_t connections = call->remote->connections;
    int64_t fitting = connections * AHEAD_BYTES / (int64_t)window->slot_bytes;
    size_t lead = (size_t)max64(1, min64(fitting, 2 * connections));
    TRY(make_slots(window, count, lead));
    return kvr_pool_start(&window->pool, call, count, lead, download, window);
}

kvk_status kvr_window_read(kvr_download_window *window, size_t index, size_t offset, void *out,
                           size_t size)
{
    /* One by one, so that no slot is given out while an earlier download still writes to it. */
    for (; window->arrived <= index; window->arrived++)
        TRY(kvr_pool_await(&window->pool, window->arrived));
    if (index + window->slot_count < window->arrived + window->pool.lead)
        return kvr_spool_read(window->spool, window->pieces[index], offset, out, size);
    memcpy(out, slot_of(window, index) + offset, size);
    return KVK_OK;
}

void kvr_window_end(kvr_download_window *window)
{
    if (window->slots)
        kvr_pool_end(&window->pool);
    free(window->slots);
}

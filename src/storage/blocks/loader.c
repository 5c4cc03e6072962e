#include "storage/blocks/loader.h"

#include <stdlib.h>

#define BATCH_BYTES ((size_t)4 << 20U)
#define BATCH_RECORDS 4096
/* The largest that any reader accepts. */
#define LARGEST_VALUE (((size_t)16 << 20U) + SEAL_BYTES)

struct loader {
    const kvk_store *to;
    const totals *original; /* for the last transaction */
    uint64_t loaded;
    size_t count, used;
    struct {
        key name;
        size_t size;
    } records[BATCH_RECORDS];
    uint8_t bytes[LARGEST_VALUE];
};

loader *loader_new(const kvk_store *to)
{
    loader *fresh = malloc(sizeof *fresh);
    if (fresh) {
        fresh->to = to;
        fresh->original = NULL;
        fresh->loaded = fresh->count = fresh->used = 0;
    }
    return fresh;
}

static kvk_status load_in(txn *in, void *context)
{
    const loader *out = context;
    const uint8_t *next = out->bytes;
    for (size_t i = 0; i < out->count; next += out->records[i++].size) {
        uint8_t *value = NULL;
        TRY(table_reserve(in, &out->records[i].name, out->records[i].size, &value));
        memcpy(value, next, out->records[i].size);
    }
    if (out->original) {
        in->totals = (totals){.revision = out->original->revision,
                              .next_id = out->original->next_id,
                              .live_bytes = in->totals.live_bytes,
                              .sessions = out->original->sessions,
                              .budget = out->original->budget,
                              .margin = out->original->margin,
                              .counters = out->original->counters};
        in->changed = true;
    }
    return KVK_OK;
}

static kvk_status flush(loader *out)
{
    TRY(txn_write(out->to, load_in, out));
    out->count = out->used = 0;
    return KVK_OK;
}

kvk_status loader_reserve(loader *out, const key *name, size_t size, uint8_t **value)
{
    if (size > LARGEST_VALUE)
        return FAIL_DAMAGED("the size of a record");
    if (out->count == BATCH_RECORDS || (out->count > 0 && out->used + size > BATCH_BYTES))
        TRY(flush(out));
    out->records[out->count].name = *name;
    out->records[out->count++].size = size;
    *value = out->bytes + out->used;
    out->used += size;
    out->loaded += size;
    return KVK_OK;
}

uint64_t loader_bytes(const loader *out)
{
    return out->loaded;
}

kvk_status loader_finish(loader *out, const totals *original)
{
    out->original = original;
    return flush(out);
}

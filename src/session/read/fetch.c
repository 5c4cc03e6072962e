#include "session/read/fetch.h"

#include "storage/platform.h"

/* Less is not worth the question, and a fault reads about as much anyway. */
#define LEAST_BYTES ((uint64_t)256 << 10U)
#define LEAST_RUN_BYTES ((uint64_t)2 << 20U)

bool fetch_needed(const read_batch *records)
{
    const slice *last = &records->at[records->count - 1].seen.value;
    const slice *middle = &records->at[records->count / 2].seen.value;
    return records->bytes >= LEAST_BYTES &&
           !(platform_in_memory(last->data + last->size - 1) && platform_in_memory(middle->data));
}

/* Whether the records fill one long run of the file, more or less. */
static bool is_run(const read_batch *records, slice *run)
{
    uintptr_t begin = UINTPTR_MAX, end = 0;
    for (const read_item *in = records->at; in < records->at + records->count; in++) {
        uintptr_t at = (uintptr_t)in->seen.value.data;
        begin = at < begin ? at : begin;
        end = at + in->seen.value.size > end ? at + in->seen.value.size : end;
    }
    *run = (slice){(const uint8_t *)begin, end - begin};
    return records->bytes >= LEAST_RUN_BYTES && run->size <= records->bytes / 2 * 3;
}

void fetch_batch(const read_batch *records)
{
    slice run;
    if (is_run(records, &run))
        platform_read_run(run.data, run.size);
    for (const read_item *in = records->at; in < records->at + records->count; in++)
        platform_will_read(in->seen.value.data, in->seen.value.size);
}

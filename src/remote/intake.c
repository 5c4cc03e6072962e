#include "remote/intake.h"

#include <stdlib.h>
#include <sys/mman.h>

enum {
    /* The store fills a block layer by layer, so it goes to and fro among that block's objects. */
    BLOCK_BYTES = 16 * MIB,
    MAX_BEHIND = 16,
    HUGE_PAGE = 2 * MIB
};

static uint8_t *slot_of(const kvr_intake *intake, size_t index)
{
    return intake->slots + index % intake->slot_count * intake->slot_bytes;
}

static kvk_status download(void *context, size_t index, const kvr_call *call, void *buffer)
{
    (void)buffer;
    const kvr_intake *intake = context;
    TRY(kvr_spool_fill(intake->spool, call, intake->pieces[index], slot_of(intake, index)));
    call->tally->done += size_of(intake->pieces[index]);
    return KVK_OK;
}

static kvk_status make_slots(kvr_intake *intake, size_t count, size_t lead)
{
    intake->slot_bytes = 1;
    for (size_t i = 0; i < count; i++)
        if (size_of(intake->pieces[i]) > intake->slot_bytes)
            intake->slot_bytes = size_of(intake->pieces[i]);
    size_t behind = (size_t)least(MAX_BEHIND, (int64_t)(BLOCK_BYTES / intake->slot_bytes) + 1);
    intake->slot_count = lead + behind;
    size_t size = (count < intake->slot_count ? count : intake->slot_count) * intake->slot_bytes;
    void *slots = NULL;
    if (posix_memalign(&slots, size < HUGE_PAGE ? sizeof(void *) : HUGE_PAGE, size + 1) != 0)
        return FAIL_NO_MEMORY();
    intake->slots = slots;
#ifdef MADV_HUGEPAGE
    if (size >= HUGE_PAGE)
        (void)madvise(slots, size, MADV_HUGEPAGE);
#endif
    return KVK_OK;
}

kvk_status kvr_intake_start(kvr_intake *intake, const kvr_call *call, const kvr_spool *spool,
                            kvr_piece *const *pieces, size_t count)
{
    size_t lead = call->remote->connections + call->remote->connections / 2;
    *intake = (kvr_intake){.spool = spool, .pieces = pieces};
    TRY(make_slots(intake, count, lead));
    return kvr_crew_start(&intake->crew, call, count, lead, download, intake);
}

kvk_status kvr_intake_read(kvr_intake *intake, size_t index, size_t offset, void *out, size_t size)
{
    /* One by one, so that no slot is given out while an earlier download still writes to it. */
    for (; intake->arrived <= index; intake->arrived++)
        TRY(kvr_crew_await(&intake->crew, intake->arrived));
    if (index + intake->slot_count < intake->arrived + intake->crew.lead)
        return kvr_spool_read(intake->spool, intake->pieces[index], offset, out, size);
    memcpy(out, slot_of(intake, index) + offset, size);
    return KVK_OK;
}

void kvr_intake_end(kvr_intake *intake)
{
    if (intake->slots)
        kvr_crew_end(&intake->crew);
    free(intake->slots);
}

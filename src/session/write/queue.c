#include "session/write/queue.h"

/* An empty ring starts again from its front, which is still in the processor's cache. */
static uint8_t *find_room(const queue *in, size_t size)
{
    if (!in->oldest)
        return in->ring;
    uint8_t *oldest = (uint8_t *)in->oldest, *after = (uint8_t *)in->newest + in->newest->size;
    if (after <= oldest)
        return size <= (size_t)(oldest - after) ? after : NULL;
    if (size <= (size_t)(in->ring + in->capacity - after))
        return after;
    return size <= (size_t)(oldest - in->ring) ? in->ring : NULL;
}

queued *queue_push(queue *to, size_t size)
{
    size += sizeof(queued);
    queued *added = (queued *)find_room(to, size);
    if (!added)
        return NULL;
    *added = (queued){.size = size};
    *(to->oldest ? &to->newest->next : &to->oldest) = added;
    to->newest = added;
    to->used += size;
    return added;
}

void queue_pop(queue *from)
{
    from->used -= from->oldest->size;
    from->oldest = from->oldest->next;
}

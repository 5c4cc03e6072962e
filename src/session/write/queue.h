/* The ring in which a background writer's updates wait. Its user does the locking. */
#ifndef KVK_SESSION_WRITE_QUEUE_H
#define KVK_SESSION_WRITE_QUEUE_H

#include "session/write/capture.h"

/* The room for its update follows it. */
typedef struct queued {
    _Alignas(CAPTURE_ALIGNMENT) struct queued *next;
    size_t size; /* with that room */
    bool ready;  /* the update has been copied in */
} queued;

typedef struct queue {
    uint8_t *ring;
    size_t capacity, used;
    queued *oldest, *newest;
} queue;

static inline kvk_update *queued_update(queued *item)
{
    return (kvk_update *)(item + 1);
}

/* Whether an update of this size fits the ring when that is empty. */
static inline bool queue_can_hold(const queue *ring, size_t size)
{
    return size <= ring->capacity - sizeof(queued);
}

/* Adds an entry with room for `size` bytes, or returns NULL while there is none. */
queued *queue_push(queue *to, size_t size);

void queue_pop(queue *from);

#endif

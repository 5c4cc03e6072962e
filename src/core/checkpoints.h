/* A session's list of checkpoints, and which one goes when there are too many. */
#ifndef KVK_CORE_CHECKPOINTS_H
#define KVK_CORE_CHECKPOINTS_H

#include "base/arena.h"
#include "core/bytes.h"

typedef struct checkpoint {
    int64_t position;
    uint64_t owner; /* the id under which its windows and state are filed */
    const char *label;
} checkpoint;

/* Ascending. */
typedef struct checkpoint_list {
    checkpoint *at;
    size_t count;
} checkpoint_list;

/* The one at `position`, or NULL. */
const checkpoint *checkpoint_at(const checkpoint_list *list, int64_t position);

/* The highest position under `below` that has one, or 0. */
int64_t checkpoint_below(const checkpoint_list *list, int64_t below);

/* Adds one at a position that has none. Copies of the list stay as they are. */
kvk_status checkpoints_insert(checkpoint_list *list, checkpoint added, arena *memory);
void checkpoints_remove(checkpoint_list *list, size_t index);

/* The index of the one that is missed least, of three or more. */
size_t checkpoints_thinnest(const checkpoint_list *list);

void checkpoints_encode(const checkpoint_list *list, byte_writer *out);
kvk_status checkpoints_decode(slice encoded, arena *memory, checkpoint_list *list);

#endif

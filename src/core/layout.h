/* A session's layers and tensors: checking, comparing and storing them. */
#ifndef KVK_CORE_LAYOUT_H
#define KVK_CORE_LAYOUT_H

#include "base/arena.h"
#include "core/bytes.h"

kvk_status layout_check(const kvk_layout *layout);

/* KVK_WRONG_LAYOUT names the first difference. */
kvk_status layout_compare(const kvk_layout *held, const kvk_layout *given);

/* Whether two layers share their arrays, so that what holds for one's tensors holds for both. */
static inline bool layers_share_tensors(const kvk_layer *a, const kvk_layer *b)
{
    return a->tensors == b->tensors && a->tensor_count == b->tensor_count &&
           a->states == b->states && a->state_count == b->state_count;
}

void layout_encode(const kvk_layout *layout, byte_writer *out);

/* The result points into the reader's bytes. Malformed ones set in->failed. */
kvk_status layout_decode(byte_reader *in, arena *memory, kvk_layout *layout);

#endif

/* A record: a run of one block's rows, for one part of a lane's layers. Each layer has a checksum
 * of its own, bound to the record's address, so that it can be read and checked alone. */
#ifndef KVK_STORAGE_BLOCKS_RECORD_H
#define KVK_STORAGE_BLOCKS_RECORD_H

#include "core/feed.h"
#include "storage/blocks/geometry.h"
#include "storage/key.h"

typedef struct record {
    uint64_t block;
    part part;
    kvk_range rows; /* counted within the block */
    const uint8_t *data;
} record;

static inline key record_key(const record *of)
{
    return key_record(of->block, of->part.number, of->rows.end - 1);
}

/* The rows of a stored value that ends at row `end`; empty if its count makes no sense. */
kvk_range record_rows_of(slice value, int64_t end);

/* Completes a record whose block and part are set. False if the value's size does not fit. */
bool record_parse(record *of, slice value, int64_t end);

/* Where the first layer's rows begin. The others follow, each after layer_section_bytes(). */
static inline const uint8_t *record_sections(const record *of)
{
    return of->data + record_prefix_bytes(&of->part);
}

bool record_layer_is_sound(const record *of, size_t layer_index, const uint8_t *section);

/* The same, given the section's hash_bytes(). */
bool record_layer_has_hash(const record *of, size_t layer_index, uint64_t hash);

/* Finds the first of the part's layers whose checksum fails. */
bool record_find_damage(const record *of, size_t *layer_index);

/* Writes the record `of` into `out`: the rows of `start`, if that is not NULL, then the rest
 * from a feed. The feed's row 0 would be the block's row `feed_origin`. */
kvk_status record_build(const record *of, const record *start, const feed *from,
                        int64_t feed_origin, uint8_t *out);

/* Fails for the rows at these positions of a slot, naming the layer and the positions. */
kvk_status record_fail_damaged(const shape *whole, const lane *in, const slot *where,
                               kvk_range positions);

#endif

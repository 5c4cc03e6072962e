/* A record: a run of one block's rows, for one group of a lane's layers. Each layer has a checksum
 * of its own, bound to the record's address, so that it can be read and checked alone. */
#ifndef KVK_STORAGE_BLOCKS_RECORD_H
#define KVK_STORAGE_BLOCKS_RECORD_H

#include "base/ranges.h"
#include "core/feed.h"
#include "storage/blocks/geometry.h"
#include "storage/key.h"

typedef struct block_record {
    uint64_t block;
    layer_group group;
    kvk_range rows; /* counted within the block */
    const uint8_t *data;
} block_record;

static inline key record_key(const block_record *record)
{
    return key_record(record->block, record->group.number, record->rows.end - 1);
}

/* The rows of a stored value that ends at row `end`; empty if its count makes no sense. */
kvk_range record_rows_of(slice value, int64_t end);

/* Completes a record whose block and group are set. False if the value's size does not fit. */
bool record_parse(block_record *record, slice value, int64_t end);

/* A section is one layer's rows. These give the first, and the one after that of `layer_index`. */
static inline const uint8_t *record_sections(const block_record *record)
{
    return record->data + record_prefix_bytes(&record->group);
}

static inline const uint8_t *record_next_section(const block_record *record, size_t layer_index,
                                                 const uint8_t *section)
{
    return section +
           layer_section_bytes(&record->group.layers[layer_index], range_size(record->rows));
}

/* Where a tensor's `row`, counted within the block, lies in a section. */
static inline const uint8_t *record_row(const block_record *record, size_t layer_index,
                                        const uint8_t *section, size_t tensor, int64_t row)
{
    const lane_layer *member = &record->group.layers[layer_index];
    for (size_t t = 0; t < tensor; t++)
        section += tensor_section_bytes(member, t, range_size(record->rows));
    return section + member->row_bytes[tensor] * (uint64_t)(row - record->rows.begin);
}

static inline size_t record_size(const block_record *record)
{
    return record_bytes(&record->group, range_size(record->rows));
}

bool record_layer_is_sound(const block_record *record, size_t layer_index, const uint8_t *section);

/* The same, given the section's hash_bytes(). */
bool record_layer_has_hash(const block_record *record, size_t layer_index, uint64_t hash);

/* Finds the first of the group's layers whose checksum fails. */
bool record_find_damage(const block_record *record, size_t *layer_index);

bool record_has_sound_layer(const block_record *record);

/* Writes the record `record` into `out`: the rows of `start`, if that is not NULL, then the rest
 * from a feed. The feed's row 0 would be the block's row `feed_origin`. */
kvk_status record_build(const block_record *record, const block_record *start, const feed *from,
                        int64_t feed_origin, uint8_t *out);

/* Writes a record of some of another's rows. A layer whose checksum fails there fails here too. */
void record_build_part(const block_record *part, const block_record *whole, uint8_t *out);

/* Fails for the rows at these positions of a layer, naming the layer and the positions. */
kvk_status record_fail_damaged(const session_shape *whole, const session_lane *in,
                               const lane_layer *where, kvk_range positions);

#endif

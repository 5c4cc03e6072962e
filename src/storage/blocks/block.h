/* Blocks, and the index entries through which sessions use them.
 *
 * An entry says that a range of a lane's positions is in a block. A block counts the entries that
 * name it, and goes with the last. A lane's newest entry may be its tail: that has no end, so
 * appends leave the index alone, and its block is private and still grows. */
#ifndef KVK_STORAGE_BLOCKS_BLOCK_H
#define KVK_STORAGE_BLOCKS_BLOCK_H

#include "storage/blocks/references.h"

#define TAIL_END INT64_MAX

typedef struct index_entry {
    uint64_t owner; /* a session or a checkpoint */
    uint8_t lane;
    kvk_range positions;
    uint64_t block;
    int64_t origin; /* the position of the block's row 0 */
    uint64_t group_layers;
} index_entry;

static inline bool entry_is_tail(const index_entry *entry)
{
    return entry->positions.end == TAIL_END;
}

/* Where an entry ends, counted in its block's rows. */
static inline int64_t entry_end_row(const index_entry *entry)
{
    return entry->positions.end - entry->origin;
}

#define ENTRY_BYTES 40

key entry_key(const index_entry *entry);
void entry_encode(const index_entry *entry, uint8_t *value);

/* Reads the entry that a scan is at. */
kvk_status entry_parse(const scan *at, index_entry *found);

/* Finds a lane's first entry that ends after `position`. Its block is 0 if there is none. */
kvk_status entry_find(txn *in, uint64_t owner, uint8_t lane_number, int64_t position,
                      index_entry *found);

/* Files the first entry of a new block. */
kvk_status entry_add(txn *in, const index_entry *added);

/* Files a further entry of a block: the part of `shared` before `end`, for `owner`. */
kvk_status entry_share(txn *in, const index_entry *shared, uint64_t owner, int64_t end);

/* Gives a tail its end. */
kvk_status entry_close(txn *in, index_entry *tail, int64_t end);

/* Removes an entry, and the records of its block that no other reaches. */
kvk_status entry_release(txn *in, const index_entry *released);

#define ALL_LANES (-1)

/* Goes through an owner's entries in one lane, or in all. At the end, `entry.block` is 0. */
typedef struct entry_walk {
    index_entry entry;
    scan at;
} entry_walk;

kvk_status entries_begin(txn *in, uint64_t owner, int lane_number, entry_walk *walk);
kvk_status entries_next(txn *in, entry_walk *walk);

/* Releases those entries. Damaged ones go too, and leave the counts in doubt. */
kvk_status entries_release(txn *in, uint64_t owner, int lane_number);

kvk_status entries_drop_damaged(txn *in, uint64_t owner);

/* Deletes the records of an entry's block that overlap the positions `gone` and hold none of
 * `kept`, unless the block is shared. */
kvk_status block_prune(txn *in, const index_entry *user, size_t groups, kvk_range gone,
                       const kvk_ranges *kept);

#endif

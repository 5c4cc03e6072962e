/* Finding and removing a session's stored rows, lane by lane. */
#ifndef KVK_STORAGE_BLOCKS_LANE_H
#define KVK_STORAGE_BLOCKS_LANE_H

#include "storage/blocks/block.h"
#include "storage/blocks/record.h"
#include "storage/index/header.h"

/* A place from which to look for a lane's rows. */
typedef struct lane_place {
    txn *in;
    const stored_session *session;
    const session_lane *lane;
    index_entry entry;
    kvk_range lost; /* after KVK_DAMAGED: the positions that could not be found */
} lane_place;

/* Sets the entry that holds the first of the positions `wanted`. Failures name `about`. */
kvk_status lane_find_entry(lane_place *place, kvk_range wanted, const lane_layer *about);

/* Finds the record, in the group of the entry's block that has `about`, that holds the first of
 * `wanted`. Its checksums are left to the caller. */
kvk_status lane_find_record(lane_place *place, kvk_range wanted, const lane_layer *about,
                            block_record *found);

/* A record that has been found by its key, and whose pages have not been touched. */
typedef struct record_ref {
    block_record record; /* has its block, its group and the end of its rows */
    slice value;
    int64_t origin;      /* the position of the block's row 0 */
    kvk_range positions; /* those wanted that it should have */
} record_ref;

/* The two halves of lane_find_record(). The second needs no transaction and no entry. */
kvk_status lane_locate_record(lane_place *place, kvk_range wanted, const lane_layer *about,
                              record_ref *seen);
kvk_status lane_open_record(lane_place *place, const lane_layer *about, record_ref *seen);

/* Frees the positions `gone`, which lie apart from `kept`. */
kvk_status lane_evict(txn *in, uint64_t owner, const session_lane *lane, kvk_range gone,
                      const kvk_ranges *kept);

/* Drops the positions from `position` up to the lane's `end`. What is appended afterwards goes
 * into another block, so that no address ever holds two different rows. */
kvk_status lane_cut(txn *in, uint64_t owner, const session_lane *lane, int64_t position,
                    int64_t end);

kvk_status lane_clear(txn *in, uint64_t owner, uint8_t lane_number);

/* Gives the owner `to` entries for all that a session holds in a lane. The session's tail ends,
 * since a shared block must not grow. */
kvk_status lane_share(txn *in, const stored_session *from, const session_lane *lane, uint64_t to);

#endif

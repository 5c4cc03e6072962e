/* Which rows of which blocks are still held by anything. */
#ifndef KVK_STORAGE_BLOCKS_PIECES_H
#define KVK_STORAGE_BLOCKS_PIECES_H

#include "storage/index/header.h"

/* Rows of a block that one session, or one of its checkpoints, holds. */
typedef struct piece {
    uint64_t block;
    kvk_range rows;
    int64_t origin;
    uint64_t session;
    int64_t checkpoint; /* its position, or 0 for the session itself */
    uint8_t lane;
    uint64_t group_layers; /* for the rewriter's use */
} piece;

typedef struct piece_list {
    piece *at; /* by block, then by first row, then longest first; the caller frees it */
    size_t count, capacity;
} piece_list;

kvk_status pieces_collect(txn *in, piece_list *all);

/* The first piece of a block, or NULL. */
const piece *pieces_find(const piece_list *all, uint64_t block);

#endif

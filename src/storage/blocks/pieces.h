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
    bool begins_entry; /* each entry has one such piece, with no rows if it holds none */
    bool in_tail;
    uint64_t group_layers; /* the entry's, until the rewriter chooses anew */
} piece;

typedef struct piece_list {
    piece *at; /* by block, then by first row, then longest first; the caller frees it */
    size_t count, capacity;
} piece_list;

/* With `past_damage`, it leaves out the entries that damage hides. */
kvk_status pieces_collect(txn *in, bool past_damage, piece_list *all);

/* The first piece of a block, or NULL. */
const piece *pieces_find(const piece_list *all, uint64_t block);

#endif

/* How many entries name a block, and how far they reach.
 *
 * A shared block also counts its entries by the row at which they end. So when the one that reaches
 * furthest goes, the records past the next can go too, without a look at any other entry. A block
 * that was shared in format 1, or whose ends met damage, has no such counts until it has a single
 * entry again. Ends are counted in the block's rows. */
#ifndef KVK_STORAGE_BLOCKS_REFERENCES_H
#define KVK_STORAGE_BLOCKS_REFERENCES_H

#include "core/ids.h"
#include "storage/env/table.h"

kvk_status block_references(txn *in, uint64_t block, uint64_t *references);

/* Counts the first entry of a new block. */
kvk_status references_begin(txn *in, uint64_t block);

/* Counts an entry that is the first part of one that ends at `whole`. */
kvk_status references_add(txn *in, uint64_t block, int64_t whole, int64_t end);

/* Takes an entry off the count, and deletes the records that no other reaches. */
kvk_status references_remove(txn *in, uint64_t block, int64_t end);

/* What stands for an entry in a list of ends. */
static inline uint64_t references_end_id(uint64_t block, int64_t end)
{
    return hash_key((const uint64_t[]){block, (uint64_t)end}, 2 * sizeof(uint64_t));
}

/* Checks a block's counts by end against a sorted list that has each of its entries. */
kvk_status references_check_ends(txn *in, uint64_t block, const id_list *ends);

/* Sets the number of a block's entries, and forgets their ends. */
kvk_status references_reset(txn *in, uint64_t block, uint64_t references);

#endif

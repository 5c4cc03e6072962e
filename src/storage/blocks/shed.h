/* Taking the rows that nothing holds out of a store's records.
 *
 * Ordinary changes delete only whole records, and of a shared block only those past its last entry.
 * The rest waits for this: the other part of a record, and what lies before or between the rows
 * that a block's sessions and checkpoints hold. */
#ifndef KVK_STORAGE_BLOCKS_SHED_H
#define KVK_STORAGE_BLOCKS_SHED_H

#include "kvkeep.h"

/* Afterwards no record has a row that nothing held when it began. It works in short transactions,
 * changes no header, and keeps what it has done if it fails. KVK_DAMAGED, after all else is done,
 * if it had to leave a block because a damaged session may hold more of it. */
kvk_status shed_unheld_rows(const kvk_store *store);

#endif

/* Putting the store's reference counts and totals right. */
#ifndef KVK_SESSION_CHECK_BOOKKEEPING_H
#define KVK_SESSION_CHECK_BOOKKEEPING_H

#include "storage/env/txn.h"

/* Sets the reference counts from the entries. With `whole`, it also mends the links, deletes the
 * records that have no owner, and sets the totals. */
kvk_status bookkeeping_rebuild(txn *in, bool whole);

/* For the end of any change that may have released entries, of which some may have been damaged. */
static inline kvk_status bookkeeping_settle(txn *in)
{
    return in->counts_in_doubt ? bookkeeping_rebuild(in, false) : KVK_OK;
}

#endif

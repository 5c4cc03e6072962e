/* The records that follow from the sessions: the catalog by id and by use, and the prefix index. */
#ifndef KVK_SESSION_CHECK_DERIVED_H
#define KVK_SESSION_CHECK_DERIVED_H

#include "storage/env/table.h"

kvk_status derived_check(txn *in);

/* Deletes them, and makes them anew for every session that can be read. */
kvk_status derived_rebuild(txn *in);

#endif

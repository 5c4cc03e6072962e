/* Checking a batch's records and copying their rows. It uses no transaction, so threads may do it
 * side by side. */
#ifndef KVK_SESSION_READ_UNPACK_H
#define KVK_SESSION_READ_UNPACK_H

#include "session/read/walk.h"

/* Adds the bytes that it has copied to *copied, unless that is NULL. */
kvk_status unpack(const copy_out *job, read_batch *records, uint64_t *copied);

#endif

/* Bringing records from the disk before they are touched. A fault would wait for each in turn. */
#ifndef KVK_SESSION_READ_FETCH_H
#define KVK_SESSION_READ_FETCH_H

#include "session/read/walk.h"

/* True if any were missing. It may wait for them. */
bool fetch_batch(const read_batch *records);

#endif

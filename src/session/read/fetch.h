/* Bringing records from the disk before they are touched. A fault would wait for each in turn. */
#ifndef KVK_SESSION_READ_FETCH_H
#define KVK_SESSION_READ_FETCH_H

#include "session/read/walk.h"

/* Whether some seem to be missing from memory. */
bool fetch_needed(const read_batch *records);

/* It may wait for them. */
void fetch_batch(const read_batch *records);

#endif

/* Bringing records from the disk before they are touched. A fault would wait for each in turn. */
#ifndef KVK_SESSION_FETCH_H
#define KVK_SESSION_FETCH_H

#include "session/walk.h"

/* For a load that is about to be copied. True if it was missing and lies scattered, so that the
 * system will not read ahead by itself. */
bool fetch_now(const load *records);

/* For one that will be wanted soon. It does not wait. */
void fetch_soon(const load *records);

#endif

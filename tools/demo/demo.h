#ifndef DEMO_DEMO_H
#define DEMO_DEMO_H

#include "capture.h"

typedef struct demo_setup {
    kvk_store *store;
    const char *session;
    const capture *cache;
    int64_t window, sinks;
} demo_setup;

/* Goes on from the session's position, and appends one token for each line of
 * standard input until the capture ends. Prints a line as each is committed. */
kvk_status demo_stream(const demo_setup *demo);

/* Fails unless the session holds just the positions that the window and the sinks
 * call for, with the capture's bytes and ids. */
kvk_status demo_compare(const demo_setup *demo);

#endif

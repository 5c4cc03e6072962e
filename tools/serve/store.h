/* The proxy's store. No failure here stops the service. */
#ifndef SERVE_STORE_H
#define SERVE_STORE_H

#include "common/command.h"

/* Says what its budget is, or why it gives NULL. */
kvk_store *serve_store_open(const invocation *call);
void serve_store_close(kvk_store *store);

/* All but its counters. */
kvk_status serve_store_usage(kvk_store *store, kvk_usage *usage);

#endif

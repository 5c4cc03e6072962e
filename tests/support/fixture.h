/* All that a test of a store needs, and a fresh store for it. */
#ifndef TESTS_FIXTURE_H
#define TESTS_FIXTURE_H

#include "support/expect.h"
#include "support/files.h"
#include "support/stores.h"
#include "support/suite.h"

#define STORE_PATH "store"
#define DATA_PATH STORE_PATH "/data.mdb"

extern kvk_store *store;

/* As add_case(), and `store` is open and empty. It must verify when a test ends,
 * unless the test has called close_store(). */
TCase *add_store_case(Suite *suite, const char *name);

void close_store(void);
void reopen_store(void);

#endif

#ifndef TESTS_FINGERPRINT_H
#define TESTS_FINGERPRINT_H

#include <kvkeep.h>

/* A hash of all that can be read from a store, revisions and live bytes included. */
uint64_t fingerprint(kvk_store *handle);

/* The same without live bytes, which repacking may change. */
uint64_t fingerprint_sessions(kvk_store *handle);

#endif

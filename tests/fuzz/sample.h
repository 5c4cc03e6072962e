/* A small store with records of every kind. Make it use each new kind too, and the targets will
 * find that by themselves. */
#ifndef TESTS_FUZZ_SAMPLE_H
#define TESTS_FUZZ_SAMPLE_H

#include "fuzz.h"

#define STORE "store"
#define STORE_DATA STORE "/data.mdb"

/* Builds it at STORE, and gives the bytes of its data.mdb, which last for ever. */
input sample_make(void);

/* Puts the first `size` of those bytes back, and returns a descriptor for reading and writing. */
int sample_restore(size_t size);

kvk_status sample_open(kvk_access access, kvk_store **handle);

#endif

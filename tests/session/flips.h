/* Flipping one bit of a record in an open store. Each returns whether it found one. */
#ifndef TESTS_FLIPS_H
#define TESTS_FLIPS_H

#include <kvkeep.h>

/* In the middle of the record with this number, counted over all tables. */
bool flip_in_record(kvk_store *handle, int64_t number);

/* In each record that has these bytes. */
bool flip_in_bytes(kvk_store *handle, const void *bytes, size_t size);

#endif

/* Looking at a store's records, below its sessions. */
#ifndef TESTS_RECORDS_H
#define TESTS_RECORDS_H

#include <kvkeep.h>

/* The rows, over all records, that no session or checkpoint holds. It counts one by one. */
int64_t unheld_rows(kvk_store *handle);

/* Whether any record's key or value has these bytes. */
bool records_have(kvk_store *handle, const void *bytes, size_t size);

/* The bytes of all records that were ever written. */
uint64_t bytes_written(kvk_store *handle);

/* Takes out the links and the blocks' counts by end, which format 1 did not have. */
void forget_format_2(kvk_store *handle);

#endif

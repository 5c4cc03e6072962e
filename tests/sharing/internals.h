/* What the public interface does not tell, so that a test can know that it hit its mark. */
#ifndef TESTS_INTERNALS_H
#define TESTS_INTERNALS_H

#include <kvkeep.h>

int64_t map_bytes(const kvk_store *handle);

/* This process's threads that wait for their turn to write. */
unsigned waiting_threads(const kvk_store *handle);

/* Returns once another process waits for its turn to write. */
void await_waiting_process(const kvk_store *handle);

/* The slots in use in LMDB's table of readers, dead processes' included. */
int reader_slots(const kvk_store *handle);

int64_t commit_count(const kvk_store *handle);

/* Runs `body` while this thread has the turn to write. */
void keep_writers_out(const kvk_store *handle, void (*body)(void *context), void *context);

#endif

/* LMDB hands all of a commit's pages to the system before it syncs them, so the disk stands idle
 * meanwhile. This has the disk start on each page as it arrives. It only brings forward what the
 * system may do at any time, and the commit still syncs, so no guarantee rests on it. */
#ifndef KVK_STORAGE_WRITE_BEHIND_H
#define KVK_STORAGE_WRITE_BEHIND_H

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

typedef struct write_behind {
    int file;
    bool running;
    atomic_bool done;
    pthread_t thread;
} write_behind;

/* Does nothing if `bytes` are too few to be worth a thread, or if none can be started. */
void write_behind_begin(write_behind *behind, int file, uint64_t bytes);
void write_behind_end(write_behind *behind);

#endif

/* Makes a process get SIGKILL somewhere inside a call into the library. A kill from outside would
 * mostly hit the test's own code, or miss the short operations. */
#ifndef TESTS_CRASH_KILLER_H
#define TESTS_CRASH_KILLER_H

#include "workload.h"

typedef enum weapon {
    BY_TIMER,  /* at any instruction, or in the middle of a write */
    BY_CALL,   /* just before or after a system call that changes a file */
    BY_COMMIT, /* just after LMDB has written a meta page, before anybody knows */
    WEAPONS
} weapon;

/* Keep it in shared memory, for one victim after another. */
typedef struct killer {
    rng random;
    int64_t lengths[ACTION_KINDS][WEAPONS]; /* estimates, in nanoseconds, calls and commits */
    weapon used;
    volatile bool inside;  /* the victim is in the library, or died there */
    volatile bool punched; /* and has made a hole in that call */
} killer;

/* Prepares for the process's next action. Unless `armed`, that is only measured. If the process
 * outlives an armed action, the aim is better the next time. */
void killer_aim(killer *own, action_kind kind, bool armed);

/* For an actor's `watch`. */
void killer_watch(bool inside);

#endif

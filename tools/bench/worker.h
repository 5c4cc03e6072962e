/* Work in other processes and on other threads. */
#ifndef BENCH_WORKER_H
#define BENCH_WORKER_H

#include "support.h"

#include <stdatomic.h>
#include <sys/types.h>

#define MOST_THREADS 2

/* A child process that answers each order with a number. It ends with its parent. */
typedef struct worker {
    pid_t pid;
    int line;
} worker;

worker worker_start(double (*obey)(void *context, uint32_t order), void *context);
void worker_ask(const worker *of, uint32_t order);
double worker_answer(const worker *of);
void worker_stop(const worker *of);

/* Whether worker_answer() would return at once. */
bool worker_has_answered(const worker *of);

/* Waits until the worker sets a flag in shared memory, or has answered or ended. */
void worker_await(const worker *of, const atomic_bool *flag);

/* Zeroed memory, which workers that start later share. */
void *shared_allocate(size_t size);
void shared_free(void *memory, size_t size);

/* Runs part 0 on this thread and each other part on one of its own, and waits for all. */
void in_parallel(uint32_t parts, void (*run)(void *context, uint32_t part), void *context);

#endif

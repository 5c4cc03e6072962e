/* Work in other processes and on other threads. */
#ifndef BENCH_WORKER_H
#define BENCH_WORKER_H

#include "support.h"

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

/* Runs part 0 on this thread and each other part on one of its own, and waits for all. */
void in_parallel(uint32_t parts, void (*run)(void *context, uint32_t part), void *context);

#endif

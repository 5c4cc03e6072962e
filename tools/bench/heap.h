/* The most memory that some work needs at once. */
#ifndef BENCH_HEAP_H
#define BENCH_HEAP_H

/* Runs the work in a child process, so its changes to memory are lost. Returns bytes. */
double heap_peak(void (*work)(void *context), void *context);

#endif

/* Each workload adds its rows to the results. */
#ifndef BENCH_WORKLOADS_H
#define BENCH_WORKLOADS_H

#include "keeper.h"
#include "measure.h"
#include "parameters.h"

void workload_step(void);
void workload_durable(void);
void workload_batch(void);
void workload_background(void);
void workload_turn(void);
void workload_write(void);
void workload_restore(void);
void workload_peers(void);
void workload_scattered(void);
void workload_pages(void);
void workload_readers(void);
void workload_churn(void);
void workload_growth(void);
void workload_length(void);
void workload_small_tokens(void);
void workload_match(void);
void workload_budget(void);
void workload_turnover(void);
void workload_open(void);
void workload_drop(void);
void workload_pins(void);
void workload_verify(void);
void workload_gc(void);
void workload_resume(void);
void workload_turns(void);

#endif

/* Each workload adds its rows to the results. `quick` makes it smaller. */
#ifndef BENCH_WORKLOADS_H
#define BENCH_WORKLOADS_H

#include "keeper.h"
#include "measure.h"

void workload_step(bool quick);
void workload_length(bool quick);
void workload_restore(bool quick);
void workload_match(bool quick);
void workload_budget(bool quick);
void workload_churn(bool quick);
void workload_small_tokens(bool quick);

#endif

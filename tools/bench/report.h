/* The results as files. */
#ifndef BENCH_REPORT_H
#define BENCH_REPORT_H

#include <stdio.h>

/* With the hardware, the versions and the parameters. */
void report_json(FILE *to);

void report_markdown(FILE *to);
void report_chart(FILE *to);

#endif

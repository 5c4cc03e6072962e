/* Long work: a bar on a terminal, and SIGINT as a request to stop. */
#ifndef TOOL_PROGRESS_H
#define TOOL_PROGRESS_H

#include <kvkeep.h>

/* Until progress_end(), the first SIGINT makes reports return false and
 * interrupts a read, and a second one kills. A NULL label draws no bar. */
kvk_progress progress_begin(const char *label);

/* For the tool's own loops. `total` is 0 if unknown. Fails after a SIGINT. */
kvk_status progress_step(uint64_t done, uint64_t total);

/* Erases the bar, and returns `status`. */
kvk_status progress_end(kvk_status status);

#endif

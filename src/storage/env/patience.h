/* How long a call waits for others. It does so in short tries, and holds no lock between them, so
 * that the caller's kvk_waiting may block, fork, or run a signal handler:
 *
 *     patience wait = {.options = options};
 *     do
 *         status = try_it(&wait);
 *     while (patience_again(&wait, &status));
 */
#ifndef KVK_STORAGE_ENV_PATIENCE_H
#define KVK_STORAGE_ENV_PATIENCE_H

#include "core/error.h"

typedef struct patience {
    const kvk_open_options *options;
    bool begun;            /* the rest is set once somebody is in the way */
    bool ran_out;          /* this try has waited as long as it may */
    int64_t began, until;  /* by platform_now(); the second is the end of this try */
    int64_t arrival;       /* by platform_date(), which containers agree on: the place in line */
    struct patience *next; /* among an env's waiting threads */
} patience;

/* The place in line of one who comes now. */
int64_t patience_arrival(void);

/* Starts the clock, unless it runs. */
void patience_begin(patience *wait);

/* Whether this try must end now, which the caller does with KVK_BUSY. */
bool patience_ran_out(patience *wait);

int64_t patience_waited_ms(const patience *wait);

/* Whether to try again after `status`, which becomes KVK_CANCELLED if the callback says so. */
bool patience_again(patience *wait, kvk_status *status);

#endif

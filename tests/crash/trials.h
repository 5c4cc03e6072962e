/* What the suites of many short-lived processes share. */
#ifndef TESTS_CRASH_TRIALS_H
#define TESTS_CRASH_TRIALS_H

#include "support/suite.h"

#include <stdbool.h>
#include <sys/types.h>

enum {
    MESSAGE_BYTES = 1024
};

/* As add_case(), in a file system in memory if there is one and TMPDIR names no other, and with
 * time for this many trials. */
TCase *add_trial_case(Suite *suite, const char *name, int64_t trials);

/* Zeroed memory that children share, for the life of the process. */
void *share(size_t size);

/* As fork(). The child dies with its parent, and leaves no core. */
pid_t start_child(void);

/* Returns its status, as waitpid() gives it. */
int wait_for(pid_t child);

/* Ends a child, and after a failure leaves kvk_error() in `message`. */
_Noreturn void end_child(bool failed, char message[MESSAGE_BYTES]);

#endif

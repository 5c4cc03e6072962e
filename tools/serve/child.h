/* The server's process. It runs in a process group of its own, which a terminal's Ctrl-C does not
 * reach. A janitor leads that group: once the proxy is gone, however it ended, the janitor removes
 * the private directory and kills the group. */
#ifndef SERVE_CHILD_H
#define SERVE_CHILD_H

#include "base/failure.h"

/* On the main thread, before any other starts. Call child_clean_up() also after a failure. */
kvk_status child_start(const char *const *command_line, const char *private_folder);

/* Once it has, this also sets the message to how. */
bool child_has_ended(void);

void child_ask_to_stop(void);

/* Kills what is left, waits for it, and removes the directory. */
void child_clean_up(void);

#endif

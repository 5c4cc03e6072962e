/* Loading libcurl takes several times as long as a small command does, so the commands that need it
 * run in companions: the same tool, linked with their work in place of a delegate.c. */
#ifndef TOOL_COMPANION_H
#define TOOL_COMPANION_H

#include "common/command.h"

/* Replaces this process, or fails. `libraries` are those that a build needs to make the program. */
kvk_status companion_run(const char *name, const char *libraries, const invocation *call);

#endif

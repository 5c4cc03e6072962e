/* The store that a pull made, and leaves empty if it fails. */
#ifndef TOOL_REMOTE_NEW_STORE_H
#define TOOL_REMOTE_NEW_STORE_H

#include "common/command.h"

/* As store_use(), but if that makes the store and `work` fails, it removes the store again, unless
 * another process has it open or has put anything in it. */
kvk_status new_store_use(const invocation *call,
                         kvk_status (*work)(const invocation *call, kvk_store *store));

#endif

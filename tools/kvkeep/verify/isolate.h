/* Work that may crash, in a process of its own. */
#ifndef TOOL_VERIFY_ISOLATE_H
#define TOOL_VERIFY_ISOLATE_H

#include <kvkeep.h>

/* Gives the status and the message of `work`, or KVK_DAMAGED if it crashed. Whatever else it
 * changes in memory is lost, and it must open stores itself. */
kvk_status isolate(kvk_status (*work)(const void *context), const void *context);

#endif

/* Reporting what append, trim, import and fork did. */
#ifndef TOOL_CHANGE_H
#define TOOL_CHANGE_H

#include "common/command.h"

typedef enum change_kind {
    CHANGE_ADDED,
    CHANGE_FORKED,
    CHANGE_TRIMMED,
    CHANGE_DRY_TRIM
} change_kind;

/* The session is the invocation's second operand, or a fork's third. It also reports
 * the sessions that dropped_collector() has noted. */
void change_print(const invocation *call, const kvk_change *change, change_kind kind);

/* Returns `status`, adding to a failure's message that nothing was stored. */
kvk_status change_refused(kvk_status status);

#endif

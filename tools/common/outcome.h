/* Telling a program that runs the tool, as the Python package does, which failure it met. */
#ifndef TOOL_COMMON_OUTCOME_H
#define TOOL_COMMON_OUTCOME_H

#include <kvkeep.h>

/* Returns `status`. If that is a failure and KVKEEP_JSON_ERRORS is 1, it first prints a line of
 * {"status", "message"} on standard error. */
kvk_status outcome_tell(kvk_status status);

#endif

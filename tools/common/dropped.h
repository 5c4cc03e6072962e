/* The sessions that a change dropped to make room. */
#ifndef TOOL_COMMON_DROPPED_H
#define TOOL_COMMON_DROPPED_H

#include <jansson.h>
#include <kvkeep.h>

/* For a change: notes each of them. */
kvk_drops dropped_collector(void);

/* Names those noted since the last call on standard error, and returns their names as an array. */
json_t *dropped_report(void);

#endif

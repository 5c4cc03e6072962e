/* The norms of a session's keys and values, in a grid whose size has a bound. */
#ifndef TOOL_REPORT_NORMS_H
#define TOOL_REPORT_NORMS_H

#include <jansson.h>
#include <kvkeep.h>

/* Sets "step", "segments", "maps" and, if rows are damaged, "damage" in `page`. */
kvk_status norms_add(json_t *page, const kvk_session *session);

#endif

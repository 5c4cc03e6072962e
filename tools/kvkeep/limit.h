/* A limit on live data, as budget and gc take it. */
#ifndef TOOL_LIMIT_H
#define TOOL_LIMIT_H

#include <kvkeep.h>

typedef struct limit {
    int64_t bytes;
    bool lacks_unit;
} limit;

kvk_status limit_parse(const char *text, void *target);

/* The same for a size above 0, or "none", which gives 0. */
kvk_status limit_parse_budget(const char *text, void *target);

/* Whether it is a small number with no unit. */
bool limit_is_doubtful(const limit *given);

/* Refuses a small number with no unit that would leave next to nothing of the store. */
kvk_status limit_check(const limit *given, kvk_store *store);

#endif

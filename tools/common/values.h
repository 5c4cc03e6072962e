/* Parsers for the values of flags. The comment names the type behind `target`. */
#ifndef TOOL_COMMON_VALUES_H
#define TOOL_COMMON_VALUES_H

#include <kvkeep.h>

kvk_status parse_switch(const char *text, void *target);   /* bool */
kvk_status parse_text(const char *text, void *target);     /* const char * */
kvk_status parse_scope(const char *text, void *target);    /* the same, not empty */
kvk_status parse_natural(const char *text, void *target);  /* int64_t, 0 or more */
kvk_status parse_positive(const char *text, void *target); /* int64_t, 1 or more */
kvk_status parse_range(const char *text, void *target);    /* kvk_range; an end may be open */
kvk_status parse_seconds(const char *text, void *target);  /* int64_t, in milliseconds */
kvk_status parse_age(const char *text, void *target);      /* the same, from 90s, 15m, 12h, 30d */
kvk_status parse_size(const char *text, void *target);     /* int64_t, in bytes, from 500M, 1.5G */
kvk_status parse_mode(const char *text, void *target);     /* uint32_t */
kvk_status parse_dtype(const char *text, void *target);    /* kvk_dtype */
kvk_status parse_durability(const char *text, void *target); /* kvk_durability */

#endif

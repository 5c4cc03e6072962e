/* Looking up a model's fields and notes, or a session's metadata. */
#ifndef KVK_BASE_FIELDS_H
#define KVK_BASE_FIELDS_H

#include "kvkeep.h"

#include <stdlib.h>

/* "" if there is none. */
static inline const char *kvf_field_text(const kvk_field *fields, size_t count, const char *key)
{
    for (size_t i = 0; i < count; i++)
        if (strcmp(fields[i].key, key) == 0 && fields[i].value)
            return fields[i].value;
    return "";
}

/* KVK_UNSET unless it is a number from 0 to INT32_MAX. */
static inline int64_t kvf_field_number(const kvk_field *fields, size_t count, const char *key)
{
    const char *text = kvf_field_text(fields, count, key);
    char *end = NULL;
    long long number = strtoll(text, &end, 10);
    return end > text && *end == '\0' && number >= 0 && number <= INT32_MAX ? number : KVK_UNSET;
}

#endif

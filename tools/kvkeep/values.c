#include "values.h"

#include "command.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

static const double MAX_SECONDS = 1e9;

kvk_status parse_switch(const char *text, void *target)
{
    (void)text;
    *(bool *)target = true;
    return KVK_OK;
}

kvk_status parse_text(const char *text, void *target)
{
    *(const char **)target = text;
    return KVK_OK;
}

static kvk_status parse_integer(const char *text, size_t length, int64_t least, int64_t *number)
{
    char *end = NULL;
    errno = 0;
    long long parsed = strtoll(text, &end, 10);
    if (length == 0 || end != text + length)
        return kvk_fail(KVK_INVALID, "\"%.*s\" is not a whole number", (int)length, text);
    if (parsed < least)
        return kvk_fail(KVK_INVALID, "must be %" PRId64 " or more, not %.*s", least, (int)length,
                        text);
    if (errno == ERANGE)
        return kvk_fail(KVK_INVALID, "%.*s is too large", (int)length, text);
    *number = parsed;
    return KVK_OK;
}

kvk_status parse_natural(const char *text, void *target)
{
    return parse_integer(text, strlen(text), 0, target);
}

kvk_status parse_positive(const char *text, void *target)
{
    return parse_integer(text, strlen(text), 1, target);
}

kvk_status parse_range(const char *text, void *target)
{
    const char *colon = strchr(text, ':');
    if (!colon)
        return kvk_fail(KVK_INVALID, "\"%s\" is not a range such as 10:20, 10: or :20", text);
    kvk_range range = {0, INT64_MAX};
    if (colon > text)
        TRY(parse_integer(text, (size_t)(colon - text), 0, &range.begin));
    if (colon[1])
        TRY(parse_natural(colon + 1, &range.end));
    if (range.end < range.begin)
        return kvk_fail(KVK_INVALID, "%s ends before it begins", text);
    *(kvk_range *)target = range;
    return KVK_OK;
}

kvk_status parse_seconds(const char *text, void *target)
{
    char *end = NULL;
    double seconds = strtod(text, &end);
    if (end == text || *end || !(seconds >= 0 && seconds <= MAX_SECONDS))
        return kvk_fail(KVK_INVALID, "\"%s\" is not a number of seconds, such as 0 or 2.5", text);
    *(int64_t *)target = (int64_t)ceil(seconds * 1000);
    return KVK_OK;
}

kvk_status parse_mode(const char *text, void *target)
{
    char *end = NULL;
    unsigned long mode = strtoul(text, &end, 8);
    if (end == text || *end || mode > 0777)
        return kvk_fail(KVK_INVALID, "\"%s\" is not an octal mode such as 640", text);
    if ((mode & 0600) != 0600)
        return kvk_fail(KVK_INVALID, "%s would not let the owner read and write", text);
    *(uint32_t *)target = (uint32_t)mode;
    return KVK_OK;
}

kvk_status parse_dtype(const char *text, void *target)
{
    return kvk_dtype_parse(text, target);
}

kvk_status parse_durability(const char *text, void *target)
{
    static const char *const names[] = {
        [KVK_DURABLE] = "durable", [KVK_RELAXED] = "relaxed", [KVK_NO_SYNC] = "none"};
    for (size_t i = 0; i < COUNT(names); i++) {
        if (strcmp(text, names[i]) == 0) {
            *(kvk_durability *)target = (kvk_durability)i;
            return KVK_OK;
        }
    }
    return kvk_fail(KVK_INVALID, "must be durable, relaxed or none, not \"%s\"", text);
}

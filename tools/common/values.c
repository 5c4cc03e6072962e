#include "common/values.h"

#include "common/command.h"
#include "common/text.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <strings.h>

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

/* An unset variable must not select all the sessions that have no scope. */
kvk_status parse_scope(const char *text, void *target)
{
    if (!*text)
        return kvk_fail(KVK_INVALID, "the scope is empty; give its name");
    if (strlen(text) > KVK_MAX_NAME || !text_is_utf8(text))
        return kvk_fail(KVK_INVALID, "a scope is up to %d bytes of UTF-8", KVK_MAX_NAME);
    if (*(const char **)target)
        return kvk_fail(KVK_INVALID, "give one scope at a time");
    return parse_text(text, target);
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

/* Plain digits with an optional fraction, since strtod() also takes signs, "0x1p3" and "inf".
 * Returns what follows them, or NULL. */
static const char *read_decimal(const char *text, double *number)
{
    char *end = NULL;
    *number = strtod(text, &end);
    return end > text && end == text + strspn(text, "0123456789.") ? end : NULL;
}

static kvk_status set_amount(const char *text, double amount, int64_t *target)
{
    if (amount >= 0x1p62)
        return kvk_fail(KVK_INVALID, "%s is too large", text);
    *target = (int64_t)ceil(amount);
    return KVK_OK;
}

/* The unit is required: 30 meant as days and taken as seconds would drop every session. */
kvk_status parse_age(const char *text, void *target)
{
    static const struct {
        const char *name;
        double ms;
    } units[] = {{"s", 1e3}, {"m", 60e3}, {"h", 3600e3}, {"d", 86400e3}};
    double number = 0;
    const char *unit = read_decimal(text, &number);
    for (size_t i = 0; unit && i < COUNT(units); i++)
        if (strcmp(unit, units[i].name) == 0)
            return set_amount(text, number * units[i].ms, target);
    return kvk_fail(KVK_INVALID, "\"%s\" is not an age such as 90s, 15m, 12h or 30d", text);
}

kvk_status parse_size(const char *text, void *target)
{
    static const char *const units[][2] = {
        {"", "B"}, {"K", "KiB"}, {"M", "MiB"}, {"G", "GiB"}, {"T", "TiB"}};
    double number = 0;
    const char *unit = read_decimal(text, &number);
    for (size_t i = 0; unit && i < COUNT(units); i++) {
        bool named = strcasecmp(unit, units[i][0]) == 0 || strcasecmp(unit, units[i][1]) == 0;
        if (named && (i > 0 || number == floor(number)))
            return set_amount(text, ldexp(number, 10 * (int)i), target);
    }
    return kvk_fail(
        KVK_INVALID,
        "\"%s\" is not a size such as 4096, 500M or 1.5G (K, M, G and T are powers of 1024)", text);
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

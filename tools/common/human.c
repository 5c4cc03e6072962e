#include "common/human.h"

#include "common/command.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <time.h>

void phrase_add(phrase *words, const char *format, ...)
{
    size_t used = strlen(words->text);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(words->text + used, sizeof words->text - used, format, arguments);
    va_end(arguments);
}

phrase human_size(uint64_t bytes)
{
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
    double size = (double)bytes;
    size_t unit = 0;
    /* Just under 1024 would print as 1024.0. */
    for (; size >= 1023.95 && unit + 1 < COUNT(units); unit++)
        size /= 1024;
    phrase words = {""};
    phrase_add(&words, "%.*f %s", unit ? 1 : 0, size, units[unit]);
    return words;
}

phrase human_budget(uint64_t bytes)
{
    return bytes ? human_size(bytes) : (phrase){"none"};
}

phrase human_count(int64_t count, const char *noun)
{
    phrase words = {""};
    phrase_add(&words, "%" PRId64 " %s%s", count, noun, count == 1 ? "" : "s");
    return words;
}

phrase human_age(int64_t time_ms)
{
    static const struct {
        int64_t seconds;
        const char *name;
    } units[] = {{31557600, "year"}, {86400, "day"}, {3600, "hour"}, {60, "minute"}, {1, "second"}};
    int64_t age = (int64_t)time(NULL) - time_ms / 1000;
    for (size_t i = 0; i < COUNT(units); i++) {
        if (age >= units[i].seconds) {
            phrase words = human_count(age / units[i].seconds, units[i].name);
            phrase_add(&words, " ago");
            return words;
        }
    }
    return (phrase){"just now"};
}

phrase human_time(int64_t time_ms)
{
    time_t seconds = (time_t)(time_ms / 1000);
    struct tm local;
    phrase words = {""};
    tzset();
    if (localtime_r(&seconds, &local))
        strftime(words.text, sizeof words.text, "%Y-%m-%d %H:%M:%S %Z ", &local);
    phrase_add(&words, "(%s)", human_age(time_ms).text);
    return words;
}

phrase human_ranges(const kvk_ranges *ranges)
{
    if (ranges->count == 0)
        return (phrase){"none"};
    phrase words = {""};
    for (size_t i = 0; i < ranges->count; i++) {
        kvk_range range = ranges->at[i];
        phrase_add(&words, "%s%" PRId64, i ? ", " : "", range.begin);
        if (range.end - range.begin > 1)
            phrase_add(&words, "-%" PRId64, range.end - 1);
    }
    return words;
}

phrase human_digest(const uint8_t *digest)
{
    phrase words = {""};
    for (size_t i = 0; i < KVK_DIGEST_BYTES; i++)
        phrase_add(&words, "%02x", digest[i]);
    return words;
}

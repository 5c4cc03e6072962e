#include "base/arguments.h"

size_t utf8_character(const char *text, uint32_t *character)
{
    const uint8_t *at = (const uint8_t *)text;
    *character = at[0];
    if (at[0] < 0x80)
        return 1;
    static const uint32_t smallest[] = {0, 0, 0x80, 0x800, 0x10000};
    size_t length = 0;
    while (length < 5 && (at[0] & (0x80U >> length)))
        length++;
    if (length < 2 || length > 4)
        return 0;
    uint32_t code = at[0] & (0x7fU >> length);
    for (size_t i = 1; i < length; i++) {
        if ((at[i] & 0xc0U) != 0x80)
            return 0;
        code = code << 6U | (at[i] & 0x3fU);
    }
    *character = code;
    bool surrogate = code >= 0xd800 && code <= 0xdfff;
    return code < smallest[length] || code > 0x10ffff || surrogate ? 0 : length;
}

kvk_status text_check(const char *text, size_t limit, const char *what)
{
    if (!text)
        return FAIL(KVK_INVALID, "%s is NULL, but is needed", what);
    size_t size = strnlen(text, limit + 1);
    if (size > limit)
        return FAIL(KVK_LIMIT, "%s is longer than the limit of %zu bytes", what, limit);
    for (size_t at = 0; at < size;) {
        uint32_t character = 0;
        size_t length = utf8_character(text + at, &character);
        if (length == 0)
            return FAIL(KVK_INVALID, "%s is not UTF-8 text, at byte %zu", what, at);
        at += length;
    }
    return KVK_OK;
}

kvk_status name_check(const char *name, const char *what)
{
    TRY(text_check(name, KVK_MAX_NAME, what));
    if (name[0] == '\0')
        return FAIL(KVK_INVALID, "%s is empty; give 1 to %d bytes", what, KVK_MAX_NAME);
    return KVK_OK;
}

kvk_status options_take(void *defaults, const void *given, const char *type)
{
    if (!given)
        return KVK_OK;
    size_t known = *(const size_t *)defaults;
    size_t size = *(const size_t *)given;
    if (size <= sizeof size || size % sizeof size != 0)
        return FAIL(KVK_INVALID, "this %s has no valid size; start from %s_init()", type, type);
    if (size > known)
        return FAIL(KVK_UNSUPPORTED,
                    "this %s is larger than kvkeep %s knows; start from %s_init(), or upgrade the "
                    "library to match the header",
                    type, KVK_VERSION, type);
    memcpy((size_t *)defaults + 1, (const size_t *)given + 1, size - sizeof size);
    return KVK_OK;
}

kvk_status progress_report(const kvk_progress *progress, uint64_t done, uint64_t total)
{
    if (progress->report && !progress->report(progress->context, done, total))
        return FAIL(KVK_CANCELLED, "cancelled; nothing was changed");
    return KVK_OK;
}

kvk_status meter_add(progress_meter *meter, uint64_t bytes)
{
    meter->done += bytes;
    return progress_report(&meter->progress, meter->done, meter->total);
}

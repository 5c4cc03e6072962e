#include "core/error.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>

static _Thread_local error_message latest;

const char *kvk_version(void)
{
    return KVK_VERSION;
}

const char *kvk_error(void)
{
    return latest.text;
}

const char *kvk_status_name(kvk_status status)
{
    static const char *const names[] = {
        [KVK_OK] = "ok",
        [KVK_INVALID] = "invalid",
        [KVK_LIMIT] = "limit",
        [KVK_NOT_FOUND] = "not_found",
        [KVK_CONFLICT] = "conflict",
        [KVK_WRONG_LAYOUT] = "wrong_layout",
        [KVK_WRONG_MODEL] = "wrong_model",
        [KVK_NOT_HELD] = "not_held",
        [KVK_DAMAGED] = "damaged",
        [KVK_NOT_A_STORE] = "not_a_store",
        [KVK_UNSUPPORTED] = "unsupported",
        [KVK_READ_ONLY] = "read_only",
        [KVK_BUSY] = "busy",
        [KVK_NO_SPACE] = "no_space",
        [KVK_NO_MEMORY] = "no_memory",
        [KVK_IO] = "io",
        [KVK_UNKNOWN_OUTCOME] = "unknown_outcome",
        [KVK_CANCELLED] = "cancelled",
        [KVK_FORKED] = "forked",
        [KVK_BASE_GONE] = "base_gone",
    };
    return (size_t)status < sizeof names / sizeof *names ? names[status] : "unknown";
}

kvk_status kvk_fail(kvk_status status, const char *format, ...)
{
    error_message message;
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(message.text, sizeof message.text, format, arguments);
    va_end(arguments);
    error_restore(&message);
    return status;
}

void error_damaged(const char *what, ...)
{
    error_message place;
    va_list arguments;
    va_start(arguments, what);
    (void)vsnprintf(place.text, sizeof place.text, what, arguments);
    va_end(arguments);
    kvk_fail(KVK_DAMAGED, "%s is damaged or missing; restore it from a copy, or compute it again",
             place.text);
}

kvk_status error_system(int number, const char *action, const char *path)
{
    const char *reason = strerror(number);
    switch (number) {
    case ENOSPC:
    case EDQUOT:
        return FAIL(KVK_NO_SPACE, "cannot %s %s: %s; free some space and try again", action, path,
                    reason);
    case EFBIG:
        return FAIL(KVK_NO_SPACE, "cannot %s %s: %s; raise the limit on file size (ulimit -f)",
                    action, path, reason);
    case ENOMEM:
        return FAIL(KVK_NO_MEMORY, "cannot %s %s: out of memory; free some and try again", action,
                    path);
    case EACCES:
    case EPERM:
        return FAIL(KVK_IO, "cannot %s %s: %s; check its owner and mode", action, path, reason);
    default:
        return FAIL(KVK_IO, "cannot %s %s: %s", action, path, reason);
    }
}

kvk_status error_in_session(kvk_status status, const char *name)
{
    if (status != KVK_OK)
        kvk_fail(status, "session \"%s\": %s", name, latest.text);
    return status;
}

void error_save(error_message *message)
{
    memcpy(message->text, latest.text, strlen(latest.text) + 1);
}

void error_restore(const error_message *message)
{
    memcpy(latest.text, message->text, strlen(message->text) + 1);
}

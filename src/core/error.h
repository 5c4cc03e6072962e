/* The core library's own kinds of failure. */
#ifndef KVK_CORE_ERROR_H
#define KVK_CORE_ERROR_H

#include "base/failure.h"

/* `what` is a format and its arguments, which name one stored thing. */
#define FAIL_DAMAGED(...) (error_damaged(__VA_ARGS__), KVK_DAMAGED)
void error_damaged(const char *what, ...) __attribute__((format(printf, 1, 2)));

/* Shows the compiler and the analyser that a failure made in another file is one. */
static inline kvk_status surely_failed(kvk_status status)
{
    return status != KVK_OK ? status : KVK_IO;
}

/* Fails for an errno value, as "cannot `action` `path`: reason". */
kvk_status error_system(int number, const char *action, const char *path);

/* Puts the session's name before the message of a failure. Returns `status`. */
kvk_status error_in_session(kvk_status status, const char *name);

/* Holds a message across clean-up that may fail in turn. */
typedef struct error_message {
    char text[2048];
} error_message;

void error_save(error_message *message);
void error_restore(const error_message *message);

#endif

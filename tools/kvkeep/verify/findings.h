/* Lists of {"session", "message"}: what verify found, and what was done about it. */
#ifndef TOOL_VERIFY_FINDINGS_H
#define TOOL_VERIFY_FINDINGS_H

#include "common/command.h"

#include <jansson.h>

/* `findings` is a JSON array. `session` may be NULL. */
void findings_add(void *findings, const char *session, const char *message);

/* Prints a line for each, after `label`. */
void findings_print(const json_t *findings, const char *label);

/* Options that add to `findings`. No names stands for the whole store. */
kvk_verify_options findings_options(const char *const *names, size_t count, json_t *findings);

/* Opens the store to read, and verifies it. Damage is added to `problems`, and is no failure. */
kvk_status findings_collect(const invocation *call, const char *const *names, size_t count,
                            json_t *problems);

#endif

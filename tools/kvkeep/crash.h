/* LMDB trusts its own pages, so damage to them can crash it. The tool then says so and exits
 * with 1, which is as safe for the store as a kill. */
#ifndef TOOL_CRASH_H
#define TOOL_CRASH_H

#include <jansson.h>
#include <stdbool.h>

void crash_guard(const char *store, bool changes_store);

/* What a crash is reported as. */
const char *crash_description(void);

/* Sets what a crash prints on standard output, and releases it. NULL is for nothing. */
void crash_set_result(json_t *result);

/* For a child process, whose parent does the reporting. */
void crash_silence(void);

#endif

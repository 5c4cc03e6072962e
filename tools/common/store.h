/* Opening the store of an invocation, and finding sessions in it. */
#ifndef TOOL_COMMON_STORE_H
#define TOOL_COMMON_STORE_H

#include "common/command.h"

/* Says on standard error whom a call waits for, once it has waited for a second. */
kvk_waiting store_waiting(void);

/* Runs `work` with the store open, or with a snapshot of it. */
kvk_status store_use(const invocation *call,
                     kvk_status (*work)(const invocation *call, kvk_store *store));
kvk_status store_read(const invocation *call,
                      kvk_status (*work)(const invocation *call, kvk_snapshot *snapshot));

/* The same after a change, which stands even if this fails. */
kvk_status store_read_back(const invocation *call, kvk_store *store,
                           kvk_status (*work)(const invocation *call, kvk_snapshot *snapshot));

/* kvk_find(), with a suggestion if the session is missing. */
kvk_status store_find(kvk_snapshot *snapshot, const char *name, const kvk_session **session);

/* Returns the `status` of a call on these sessions, adding a suggestion to its
 * message if one of them is missing. */
kvk_status store_explain(kvk_status status, kvk_store *store, const char *const *names,
                         size_t count);

/* Refuses names that the library would refuse only after the store was created.
 * `model` and `scope` may be NULL. */
kvk_status store_check_names(const char *session, const char *model, const char *scope);

/* The size of the data file of the store at `path`, or 0 if it has none. */
uint64_t store_file_bytes(const char *path);

#endif

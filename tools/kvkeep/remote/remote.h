/* The commands that reach S3. They run in the companion kvkeep-remote, which has work.c. */
#ifndef TOOL_REMOTE_H
#define TOOL_REMOTE_H

#include "common/command.h"
#include "kvkeep/limit.h"

/* Numbers are KVK_UNSET unless they were given. */
typedef struct remote_settings {
    bool force, follow, repair, by_prefix, dry_run;
    int64_t connections, retries, stall_ms, wait_ms, grace_ms, older_than_ms;
    limit max;
} remote_settings;

extern remote_settings remote_flags;

kvk_status remote_push(const invocation *call);
kvk_status remote_pull(const invocation *call);
kvk_status remote_ls(const invocation *call);
kvk_status remote_rm(const invocation *call);
kvk_status remote_gc(const invocation *call);

#endif

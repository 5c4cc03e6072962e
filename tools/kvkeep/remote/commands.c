#include "common/values.h"
#include "kvkeep/remote/remote.h"

#include <kvkeep_remote.h>
#include <strings.h>

remote_settings remote_flags = {.connections = KVK_UNSET,
                                .retries = KVK_UNSET,
                                .stall_ms = KVK_UNSET,
                                .wait_ms = KVK_UNSET,
                                .grace_ms = KVK_UNSET,
                                .older_than_ms = KVK_UNSET,
                                .max.bytes = KVK_UNSET};

static const bool always = true;

static kvk_status check_url(const char *url)
{
    if (strncasecmp(url, "s3://", strlen("s3://")) != 0)
        return kvk_fail(KVK_INVALID, "the URL must be s3://bucket or s3://bucket/prefix; a "
                                     "server's address goes in AWS_ENDPOINT_URL");
    if (remote_flags.connections > KVK_MAX_CONNECTIONS)
        return kvk_fail(KVK_INVALID, "--connections is past the limit of %d", KVK_MAX_CONNECTIONS);
    if (remote_flags.retries > KVK_MAX_RETRIES)
        return kvk_fail(KVK_INVALID, "--retries is past the limit of %d", KVK_MAX_RETRIES);
    if (remote_flags.stall_ms == 0 || remote_flags.wait_ms == 0)
        return kvk_fail(KVK_INVALID, "--stall-timeout and --max-time must be more than 0");
    return KVK_OK;
}

static kvk_status check_transfer(const invocation *call)
{
    if (remote_flags.by_prefix && (remote_flags.force || remote_flags.repair))
        return kvk_fail(KVK_INVALID, "--by-prefix takes neither --force nor --repair");
    return check_url(call->operands[2]);
}

static kvk_status check_upkeep(const invocation *call)
{
    if (limit_is_doubtful(&remote_flags.max))
        return kvk_fail(KVK_INVALID,
                        "a size with no unit is in bytes, and this one would empty the "
                        "bucket; give the unit, such as G, or B if you mean bytes");
    return check_url(call->operands[0]);
}

/* clang-format off */
#define CONNECTION_FLAGS                                                                           \
    {"connections", "N", parse_positive, &remote_flags.connections,                                \
     "requests at a time (default 32)"},                                                           \
    {"retries", "N", parse_natural, &remote_flags.retries,                                         \
     "how often to retry a failed request (default 5)"},                                          \
    {"stall-timeout", "SECONDS", parse_seconds, &remote_flags.stall_ms,                            \
     "retry once nothing moves for this long (default 30)"}
#define TRANSFER_FLAGS                                                                             \
    {"max-time", "SECONDS", parse_seconds, &remote_flags.wait_ms,                                  \
     "give up on the server after this long in all"},                                              \
    CONNECTION_FLAGS
/* clang-format on */

#define SETTINGS                                                                                   \
    "URL is s3://bucket/prefix. The server and the keys are those of\n"                            \
    "AWS_ENDPOINT_URL, AWS_REGION, AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY,\n"                 \
    "or else of the AWS profile or the machine's role."

const command push_command = {
    .name = "push",
    .operands = {"STORE", "SESSION", "URL"},
    .summary = "Copy a session to S3-compatible storage",
    .details = "Sends only what the remote lacks, and publishes all or nothing. It is a\n"
               "conflict if another machine has pushed a different continuation.\n" SETTINGS,
    .example = "kvkeep push cache chat s3://caches/team",
    .access = KVK_INSPECT,
    .changes_if = &always,
    .flags =
        {
            {"force", NULL, parse_switch, &remote_flags.force,
             "replace the remote session, whatever it holds"},
            {"repair", NULL, parse_switch, &remote_flags.repair,
             "check every object, and replace the bad ones"},
            {"by-prefix", NULL, parse_switch, &remote_flags.by_prefix,
             "publish only its tokens, not its name or metadata"},
            TRANSFER_FLAGS,
        },
    .check = check_transfer,
    .run = remote_push,
};

const command pull_command = {
    .name = "pull",
    .operands = {"STORE", "SESSION", "URL"},
    .summary = "Copy a session from S3-compatible storage",
    .details = "Fetches only what the store lacks, checks it, and commits all or nothing.\n"
               "Local tokens that the remote lacks are not overwritten without --force.\n" SETTINGS,
    .example = "kvkeep pull cache chat s3://caches/team",
    .access = KVK_CREATE,
    .flags =
        {
            {"force", NULL, parse_switch, &remote_flags.force,
             "replace the local session, whatever it holds"},
            {"follow", NULL, parse_switch, &remote_flags.follow,
             "replace it if unchanged since its last push or pull"},
            TRANSFER_FLAGS,
        },
    .check = check_transfer,
    .run = remote_pull,
};

const command remote_ls_command = {
    .name = "remote-ls",
    .operands = {"URL"},
    .summary = "List the sessions in S3-compatible storage",
    .details = SETTINGS,
    .example = "kvkeep remote-ls s3://caches/team",
    .access = KVK_INSPECT,
    .flags = {CONNECTION_FLAGS},
    .check = check_upkeep,
    .run = remote_ls,
};

const command remote_rm_command = {
    .name = "remote-rm",
    .operands = {"URL", "SESSION..."},
    .summary = "Delete sessions from S3-compatible storage",
    .details = "Deletes them in order, and stops at the first that fails. Their data stays\n"
               "until kvkeep remote-gc.\n" SETTINGS,
    .example = "kvkeep remote-rm s3://caches/team chat",
    .access = KVK_INSPECT,
    .changes_if = &always,
    .flags = {CONNECTION_FLAGS},
    .check = check_upkeep,
    .run = remote_rm,
};

const command remote_gc_command = {
    .name = "remote-gc",
    .operands = {"URL"},
    .summary = "Remove unused remote data, and sessions to a size or an age",
    .details = "Deletes sessions only for --max-size or --older-than. For the size, unnamed\n"
               "ones go first, and the least recently pushed first. Pinned sessions stay.\n"
               "Others may push, pull and collect meanwhile.\n" SETTINGS,
    .example = "kvkeep remote-gc s3://caches/team --max-size 500G --older-than 30d --dry-run",
    .access = KVK_INSPECT,
    .changes_if = &always,
    .flags =
        {
            {"max-size", "SIZE", limit_parse, &remote_flags.max,
             "delete sessions until the data fits, such as 500G"},
            {"older-than", "AGE", parse_age, &remote_flags.older_than_ms,
             "delete all not pushed for this long, such as 30d"},
            {"grace", "AGE", parse_age, &remote_flags.grace_ms,
             "keep unused data that is younger (default 1d)"},
            {"dry-run", NULL, parse_switch, &remote_flags.dry_run,
             "count what would be removed and change nothing"},
            CONNECTION_FLAGS,
        },
    .check = check_upkeep,
    .run = remote_gc,
};

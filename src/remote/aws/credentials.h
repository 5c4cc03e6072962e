/* A remote's keys, renewed in the background before they expire. Threads may share them. */
#ifndef KVR_REMOTE_AWS_CREDENTIALS_H
#define KVR_REMOTE_AWS_CREDENTIALS_H

#include "remote/aws/keys.h"
#include "remote/s3/config.h"
#include "remote/s3/s3.h"

typedef struct kvr_credentials kvr_credentials;

/* Takes over `settings`, and borrows `config`. Close the result after a failure too. */
kvk_status kvr_credentials_open(const kvk_remote_options *options, kvr_settings *settings,
                                const kvr_config *config, kvr_credentials **credentials);

/* NULL is allowed. Not for a forked child, which has the lock but not the thread. */
void kvr_credentials_close(kvr_credentials *credentials);

/* Replaces `keys` with a copy of the current ones, and waits only if none are valid. With
 * `rejected`, the server has refused those in `keys`, so the source is asked again; it may give
 * the same. `limits` may be NULL. */
kvk_status kvr_credentials_get(kvr_credentials *credentials, const kvr_limits *limits,
                               bool rejected, kvr_keys *keys);

bool kvr_keys_same(const kvr_keys *a, const kvr_keys *b);

#endif

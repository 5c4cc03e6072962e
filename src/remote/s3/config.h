/* Where requests go and who signs them, from a URL, options and the environment. */
#ifndef KVR_REMOTE_S3_CONFIG_H
#define KVR_REMOTE_S3_CONFIG_H

#include "kvkeep_remote.h"

typedef struct kvr_config {
    char *bucket;
    char *prefix;         /* empty, or ends in '/' */
    char *encoded_prefix; /* for a URL's path */
    char *bucket_url;     /* with no '/' at its end */
    char *place;
    char *region;
    char *access_key_id, *secret_access_key;
    char *session_token; /* this and the next may be NULL */
    char *ca_bundle;
    int64_t timeout_ms;
    uint32_t retries;
} kvr_config;

/* Free the result after a failure too. */
kvk_status kvr_config_read(const char *url, const kvk_remote_options *options, kvr_config *config);
void kvr_config_free(kvr_config *config);

/* Whether text from a server may be quoted: it is printable, and has no piece of a credential. */
bool kvr_config_may_quote(const kvr_config *config, const char *text);

/* Sets *text to new memory, or to NULL if it fails. */
kvk_status kvr_s3_format(char **text, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

#endif

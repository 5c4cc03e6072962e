/* Where requests go, from a URL, options and AWS's settings. */
#ifndef KVR_REMOTE_S3_CONFIG_H
#define KVR_REMOTE_S3_CONFIG_H

#include "kvkeep_remote.h"
#include "remote/aws/settings.h"

typedef struct kvr_config {
    char *bucket;
    char *prefix;         /* empty, or ends in '/' */
    char *encoded_prefix; /* for a URL's path */
    char *bucket_url;     /* with no '/' at its end */
    char *place;
    char *region;
    const char *service;                    /* as it is signed */
    char *ca_bundle, *encryption, *kms_key; /* may be NULL */
    bool single_writer;                     /* so no condition is sent */
    int64_t timeout_ms;
    uint32_t retries;
} kvr_config;

/* Free the result after a failure too. */
kvk_status kvr_config_read(const char *url, const kvk_remote_options *options,
                           const kvr_settings *settings, kvr_config *config);
void kvr_config_free(kvr_config *config);

#endif

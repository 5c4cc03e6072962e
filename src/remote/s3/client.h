/* What the listing and the conditional writes need of the client. */
#ifndef KVR_REMOTE_S3_CLIENT_H
#define KVR_REMOTE_S3_CLIENT_H

#include "remote/s3/config.h"
#include "remote/s3/s3.h"

const kvr_config *kvr_s3_config(const kvr_s3 *s3);

/* What has been learnt of the server. */
typedef struct kvr_quirks {
    atomic_bool bucket_checked, wants_md5;
    atomic_bool probing, honours_conditions, absent_matches;
    atomic_int etag_form;
} kvr_quirks;

enum {
    KVR_ETAG_UNKNOWN,
    KVR_ETAG_QUOTED,
    KVR_ETAG_BARE
};

kvr_quirks *kvr_s3_quirks(kvr_s3 *s3);

/* KVK_FORKED in a child. */
kvk_status kvr_s3_check_owner(const kvr_s3 *s3);

/* kvr_s3_send() with the conditions as they are given, whatever the server makes of them. */
kvk_status kvr_s3_send_plain(kvr_s3 *s3, const kvr_request *request, const kvr_limits *limits,
                             kvr_response *response);

/* The same, to a URL that is already encoded. */
kvk_status kvr_s3_send_to(kvr_s3 *s3, const char *url, const kvr_request *request,
                          const kvr_limits *limits, kvr_response *response);

#endif

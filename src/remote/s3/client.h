/* What the listing needs of the client. */
#ifndef KVR_REMOTE_S3_CLIENT_H
#define KVR_REMOTE_S3_CLIENT_H

#include "remote/s3/config.h"
#include "remote/s3/s3.h"

const kvr_config *kvr_s3_config(const kvr_s3 *s3);

/* kvr_s3_send() to a URL that is already encoded. */
kvk_status kvr_s3_send_to(kvr_s3 *s3, const char *url, const kvr_request *request,
                          const kvr_limits *limits, kvr_response *response);

#endif

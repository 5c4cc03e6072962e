/* One try of one signed request, over a connection that stays open. */
#ifndef KVR_REMOTE_S3_HTTP_H
#define KVR_REMOTE_S3_HTTP_H

#include "remote/aws/keys.h"
#include "remote/s3/config.h"
#include "remote/s3/s3.h"

#include <curl/curl.h>

#define KVR_POLL_MS 50

#define KVR_CURL_SET(easy, option, value)                                                          \
    TRY(kvr_curl_accepted(curl_easy_setopt(easy, option, value), #option))
kvk_status kvr_curl_accepted(CURLcode result, const char *option);

/* What every request has in common, also one for credentials. `ca_bundle` may be NULL. */
kvk_status kvr_curl_prepare(CURL *easy, const char *ca_bundle, int64_t connect_ms);

typedef struct kvr_link {
    CURLM *multi; /* owns the connection, and lets a transfer be left at any moment */
    CURL *easy;
    struct kvr_link *next;
} kvr_link;

kvk_status kvr_link_open(kvr_link **link);
void kvr_link_close(kvr_link *link);

typedef struct kvr_sender {
    const kvr_config *config;
    kvr_keys keys;
    bool md5; /* a PUT carries Content-MD5 */
} kvr_sender;

typedef struct kvr_try {
    CURLcode result;
    long status;     /* of HTTP; 0 without an answer */
    unsigned sends;  /* libcurl sends again by itself if a connection that it reused was dead */
    bool too_long;   /* the object is larger than the request's room */
    int64_t wait_ms; /* Retry-After */
    char region[64]; /* where the server says that the bucket is */
    char code[64];   /* this and the next are from an <Error> */
    char message[384];
    char trouble[CURL_ERROR_SIZE]; /* libcurl's words for `result` */
} kvr_try;

/* Fails only for `limits` and for lack of memory; all else is in `tried`. Sets what `response`
 * has of the object. Its body is the caller's to free, also after a failure. */
kvk_status kvr_link_try(kvr_link *link, const kvr_sender *sender, const char *url,
                        const kvr_request *request, const kvr_limits *limits, kvr_try *tried,
                        kvr_response *response);

/* `limits` may be NULL. */
kvk_status kvr_limits_check(const kvr_limits *limits, const kvr_config *config);

#endif

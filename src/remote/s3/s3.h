/* The S3 client. Calls block, and retry by themselves. Transfers run in parallel when threads
 * share a client, which keeps their connections open for later calls. */
#ifndef KVR_REMOTE_S3_S3_H
#define KVR_REMOTE_S3_S3_H

#include "kvkeep_remote.h"

#include <stdatomic.h>

typedef struct kvr_s3 kvr_s3;

/* Checks the URL and the options, which are not NULL and have a known size. It does not connect
 * to the server. * In a forked child, requests fail with KVK_FORKED, and closing leaves the
 * connections alone. */
kvk_status kvr_s3_open(const char *url, const kvk_remote_options *options, kvr_s3 **s3);
void kvr_s3_close(kvr_s3 *s3);

/* The endpoint, bucket and prefix as one text that holds no secret. */
const char *kvr_s3_place(const kvr_s3 *s3);

/* Of a clock that is never set, and that runs on while the machine sleeps. */
int64_t kvr_now_ms(void);

/* What ends a request early, within about 100 ms, also between retries. Zeroed, nothing does. */
typedef struct kvr_limits {
    int64_t deadline_ms;          /* by kvr_now_ms(); then KVK_IO */
    const atomic_bool *stop;      /* then KVK_CANCELLED */
    bool (*go_on)(void *context); /* asked on the calling thread; KVK_CANCELLED if false */
    void *context;
} kvr_limits;

typedef enum kvr_method {
    KVR_GET,
    KVR_HEAD,
    KVR_PUT,
    KVR_DELETE
} kvr_method;

#define KVR_MAX_ETAG 127

typedef struct kvr_request {
    kvr_method method;
    const char *key; /* below the prefix; of lower-case letters, digits and "/-." */

    const void *body; /* of a PUT */
    size_t body_size;
    const uint8_t *sha256; /* of the body, or NULL to have it computed */
    const char *if_match;  /* an ETag as it was received, or NULL */
    bool if_absent;

    /* A GET fills `buffer`, or else memory that it allocates. A longer object than `room` is
     * KVK_DAMAGED either way. */
    void *buffer;
    size_t room;
} kvr_request;

typedef struct kvr_response {
    bool missing;  /* no such key; a missing bucket is KVK_NOT_FOUND where the server says so */
    bool refused;  /* a PUT's condition does not hold; with if_match, also if the key is missing */
    bool unsure;   /* an unanswered try of a PUT or DELETE may land; set after a failure too */
    void *body;    /* of a GET without a buffer, for the caller to free */
    uint64_t size; /* of the object, after a GET or a HEAD */
    char etag[KVR_MAX_ETAG + 1];
    bool versioned;      /* the bucket keeps this object when it is deleted or replaced */
    bool unsupported;    /* after a failure: the server does not implement the request */
    int64_t modified_ms; /* Last-Modified, since 1970; 0 if there is none */
    int64_t date_ms;     /* the server's clock, likewise */
} kvr_response;

/* `missing` and `refused` are no errors. `limits` may be NULL. Before a client's first PUT, the
 * server's conditional writes are tested, and it is KVK_UNSUPPORTED if they do not work. */
kvk_status kvr_s3_send(kvr_s3 *s3, const kvr_request *request, const kvr_limits *limits,
                       kvr_response *response);

typedef struct kvr_listed {
    const char *key;  /* below the prefix */
    const char *etag; /* empty if the server tells none */
    uint64_t size;
    int64_t modified_ms;
    int64_t date_ms; /* the server's clock when it sent this page */
} kvr_listed;

/* Visits once each key that begins with `folder`, which ends in '/', page by page. `visit` may
 * use the client; its failure ends the listing. */
kvk_status kvr_s3_list(kvr_s3 *s3, const char *folder, const kvr_limits *limits,
                       kvk_status (*visit)(void *context, const kvr_listed *listed), void *context);

#endif

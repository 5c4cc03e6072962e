/* A remote's manifests and objects, and one call's use of them. */
#ifndef KVR_BUCKET_H
#define KVR_BUCKET_H

#include "remote/manifest/manifest.h"
#include "remote/s3/s3.h"

#define KVR_SESSIONS "sessions/"
#define KVR_OBJECTS "objects/"

struct kvk_remote {
    kvr_s3 *s3;
    uint32_t connections;
    _Atomic int64_t paused_until_ms; /* fetches by prefix do not ask the server before then */
};

typedef struct kvr_traffic {
    kvk_progress progress;
    _Atomic uint64_t done, total;    /* for progress */
    _Atomic uint64_t bytes, objects; /* that were moved */
} kvr_traffic;

typedef struct kvr_call {
    kvk_remote *remote;
    kvr_traffic *traffic;
    kvr_limits limits;
} kvr_call;

kvr_call kvr_call_make(kvk_remote *remote, kvr_traffic *traffic, int64_t wait_ms);

/* Only for the calling thread. */
kvk_status kvr_report(const kvr_call *call);

kvk_status kvr_send(const kvr_call *call, kvr_request request, kvr_response *response);

typedef struct kvr_key {
    char text[2 * KVK_MAX_NAME + 32];
} kvr_key;

kvk_status kvr_check_name(const char *session);
kvr_key kvr_session_key(const char *session);
kvr_key kvr_object_key(const kvr_hash *hash);

/* The reverse. False for a key that kvkeep would not have made. */
bool kvr_session_of_key(const char *key, char session[KVK_MAX_NAME + 1]);
bool kvr_object_of_key(const char *key, kvr_hash *hash);

/* A session's manifest as the remote has it. A zeroed one can be freed. */
typedef struct kvr_published {
    kvr_response response;
    kvr_manifest manifest;
    bool readable;
} kvr_published;

/* A missing one is no error. Free it after a failure too. */
kvk_status kvr_published_get(const kvr_call *call, const char *session, kvr_published *published);
bool kvr_published_is(const kvr_published *published, const char *text, size_t size);
void kvr_published_free(kvr_published *published);

/* KVK_DAMAGED if it is missing, or is not what its name says. */
kvk_status kvr_object_get(const kvr_call *call, const kvr_piece *piece, uint8_t *buffer);

/* The names of the remote's sessions, in byte order. */
kvk_status kvr_session_names(const kvr_call *call, arena *memory, const char ***names,
                             size_t *count);

#endif

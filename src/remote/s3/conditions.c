/* Pushes exclude one another by conditional writes, which S3's look-alikes get wrong in many ways.
 */
#include "base/arguments.h"
#include "remote/s3/client.h"
#include "remote/s3/http.h"

#include <poll.h>
#include <stdio.h>

#define PROBE "conditions"
#define ABSENT "conditions-absent"
#define NO_ETAG "\"00000000000000000000000000000000\""
#define WAY_OUT                                                                                    \
    ", so one of two pushes that race would be lost; use another server, or if only one machine "  \
    "ever pushes, set KVKEEP_S3_SINGLE_WRITER=true"

static kvk_status expect_refusal(kvr_s3 *s3, const char *if_match, int tries,
                                 const kvr_limits *limits)
{
    static const char text[] = "kvkeep tests the server's conditional writes on this object.\n";
    kvr_request request = {.method = KVR_PUT,
                           .key = PROBE,
                           .body = text,
                           .body_size = sizeof text - 1,
                           .if_match = if_match,
                           .if_absent = !if_match};
    const char *name = if_match ? "If-Match" : "If-None-Match";
    for (int i = 0; i < tries; i++) {
        kvr_response response;
        kvk_status status = kvr_s3_send_plain(s3, &request, limits, &response);
        if (status != KVK_OK && response.unsupported)
            return FAIL(KVK_UNSUPPORTED, "%s refuses %s on PUT" WAY_OUT, kvr_s3_place(s3), name);
        if (status != KVK_OK || response.refused)
            return status;
    }
    return FAIL(KVK_UNSUPPORTED, "%s ignores %s on PUT" WAY_OUT, kvr_s3_place(s3), name);
}

/* MinIO takes a missing key for a match. Keys that may not delete leave an empty object. */
static kvk_status probe_absent(kvr_s3 *s3, const kvr_limits *limits)
{
    kvr_request request = {.method = KVR_PUT, .key = ABSENT, .if_match = NO_ETAG};
    kvr_response response;
    TRY(kvr_s3_send_plain(s3, &request, limits, &response));
    kvr_s3_quirks(s3)->absent_matches = !response.refused;
    if (!response.refused)
        (void)kvr_s3_send_plain(s3, &(kvr_request){.method = KVR_DELETE, .key = ABSENT}, limits,
                                &response);
    return KVK_OK;
}

static kvk_status probe_all(kvr_s3 *s3, const kvr_limits *limits)
{
    TRY(expect_refusal(s3, NULL, 2, limits));
    TRY(expect_refusal(s3, NO_ETAG, 1, limits));
    return probe_absent(s3, limits);
}

/* Once the object exists, this is three writes that are refused. One thread does it for all. */
static kvk_status probe(kvr_s3 *s3, const kvr_limits *limits)
{
    kvr_quirks *quirks = kvr_s3_quirks(s3);
    while (atomic_exchange(&quirks->probing, true)) {
        TRY(kvr_limits_check(limits, kvr_s3_config(s3)));
        poll(NULL, 0, 1);
    }
    kvk_status status = quirks->honours_conditions ? KVK_OK : probe_all(s3, limits);
    quirks->honours_conditions = status == KVK_OK;
    quirks->probing = false;
    return status;
}

/* A proxy that compresses marks an ETag as weak, and no weak one ever matches. */
static const char *strong(const char *etag)
{
    return strncmp(etag, "W/", 2) == 0 ? etag + 2 : etag;
}

/* Judges the condition by a HEAD, which leaves a moment for a race. */
static kvk_status look(kvr_s3 *s3, const kvr_request *request, const kvr_limits *limits,
                       kvr_response *response)
{
    kvr_response found;
    TRY(kvr_s3_send_plain(s3, &(kvr_request){.method = KVR_HEAD, .key = request->key}, limits,
                          &found));
    if (request->if_absent)
        response->refused = !found.missing;
    else
        response->refused =
            found.missing || strcmp(strong(found.etag), strong(request->if_match)) != 0;
    return KVK_OK;
}

/* Older Ceph matches an ETag only without its quotes. Neither form can match another version. */
static kvk_status replace(kvr_s3 *s3, kvr_request request, const kvr_limits *limits,
                          kvr_response *response)
{
    kvr_quirks *quirks = kvr_s3_quirks(s3);
    const char *etag = request.if_match = strong(request.if_match);
    if (quirks->etag_form != KVR_ETAG_BARE) {
        TRY(kvr_s3_send_plain(s3, &request, limits, response));
        if (!response->refused)
            quirks->etag_form = KVR_ETAG_QUOTED;
        if (quirks->etag_form == KVR_ETAG_QUOTED || etag[0] != '"')
            return KVK_OK;
        TRY(look(s3, &request, limits, response));
        if (response->refused)
            return KVK_OK;
    }
    char bare[KVR_MAX_ETAG + 1];
    etag += etag[0] == '"';
    snprintf(bare, sizeof bare, "%.*s", (int)strcspn(etag, "\""), etag);
    request.if_match = bare;
    bool unsure = response->unsure;
    kvk_status status = kvr_s3_send_plain(s3, &request, limits, response);
    response->unsure |= unsure;
    if (status == KVK_OK && !response->refused)
        quirks->etag_form = KVR_ETAG_BARE;
    return status;
}

kvk_status kvr_s3_send(kvr_s3 *s3, const kvr_request *request, const kvr_limits *limits,
                       kvr_response *response)
{
    *response = (kvr_response){0};
    if (request->method != KVR_PUT)
        return kvr_s3_send_plain(s3, request, limits, response);
    TRY(kvr_s3_check_owner(s3));
    bool alone = kvr_s3_config(s3)->single_writer;
    if (!alone && !kvr_s3_quirks(s3)->honours_conditions)
        TRY(probe(s3, limits));
    if (request->if_match ? alone || kvr_s3_quirks(s3)->absent_matches
                          : alone && request->if_absent)
        TRY(look(s3, request, limits, response));
    if (response->refused)
        return KVK_OK;
    if (request->if_match && !alone)
        return replace(s3, *request, limits, response);
    kvr_request put = *request;
    put.if_match = NULL;
    put.if_absent &= !alone;
    return kvr_s3_send_plain(s3, &put, limits, response);
}

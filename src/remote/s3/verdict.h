/* What the result of a try means, and how to say it. */
#ifndef KVR_REMOTE_S3_VERDICT_H
#define KVR_REMOTE_S3_VERDICT_H

#include "remote/s3/http.h"

typedef enum kvr_verdict {
    KVR_VERDICT_DONE,
    KVR_VERDICT_MISSING,
    KVR_VERDICT_REFUSED,
    KVR_VERDICT_AGAIN,
    KVR_VERDICT_FAILED
} kvr_verdict;

/* A request without a key is a listing. */
kvr_verdict kvr_verdict_of(const kvr_request *request, const kvr_try *tried);

bool kvr_rejects_keys(const kvr_try *tried);
bool kvr_demands_checksum(const kvr_try *tried); /* as a bucket with Object Lock does */
bool kvr_is_unsupported(const kvr_try *tried);

/* Fails with the cause of the last of `tries`. */
kvk_status kvr_verdict_explain(const kvr_sender *sender, const kvr_request *request,
                               const kvr_try *tried, uint32_t tries);

#endif

/* Claims keep pushes and collections apart. Each side writes a claim on what it is about to rely on
 * or to delete, and only then reads the other side's. docs/internals/remote-format.md has the
 * argument. */
#ifndef KVR_REMOTE_CLAIMS_H
#define KVR_REMOTE_CLAIMS_H

#include "remote/bucket.h"
#include "remote/manifest/names.h"

typedef enum kvr_side {
    KVR_PUSHING,
    KVR_COLLECTING
} kvr_side;

/* A zeroed one claims nothing. */
typedef struct kvr_claim {
    char key[96];
    int64_t until_ms; /* by kvr_now_ms(); its owner must not act on it later */
} kvr_claim;

/* What a claim calls a key that is not an object's. */
kvk_status kvr_claim_name(const kvr_key *key, kvr_hash *name);

/* One that has been written is replaced under the same key, so that no reader misses both. */
kvk_status kvr_claim_write(const kvr_call *call, kvr_side side, const kvr_hash *names, size_t count,
                           kvr_claim *claim);

/* A push's: writes it, and waits until no collection may delete any of the names. KVK_BUSY if that
 * takes too long. Drop it after a failure too. */
kvk_status kvr_claim_for_push(const kvr_call *call, const kvr_hash *names, size_t count,
                              kvr_claim *claim);

/* kvr_send(), for a request that is safe only under the claim. */
kvk_status kvr_claim_send(const kvr_call *call, const kvr_claim *claim, kvr_request request,
                          kvr_response *response);

/* Not while such a request may still land. A claim that stays expires, so this returns `status`,
 * with its message, whatever happens. */
kvk_status kvr_claim_drop(const kvr_call *call, kvr_claim *claim, kvk_status status);

/* Adds the names in one side's claims. */
kvk_status kvr_claims_read(const kvr_call *call, kvr_side side, kvr_names *names);

/* Deletes the expired claims of both sides. */
kvk_status kvr_claims_tidy(const kvr_call *call);

#endif

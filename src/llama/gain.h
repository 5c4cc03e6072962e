/* What a sequence has gained since its base, as the tokens of an update. */
#ifndef KVL_GAIN_H
#define KVL_GAIN_H

#include "llama/blob.h"

/* Zero it first. It stays where it is for as long as the update is used; then free its blob. */
typedef struct kvl_gain {
    const kvk_llama *llama;
    kvl_blob blob;
    int64_t begin, first_seen;
    int32_t *cell_of[KVG_MAX_SECTIONS]; /* by position, from `begin` on; -1 for none */
    kvk_source source;
} kvl_gain;

/* Sets an update's tokens, rows, coordinates and state. It also notices what the sequence's owner
 * has evicted. */
kvk_status kvl_gain_take(const kvk_llama *llama, kvl_sequence *of, kvl_gain *gain,
                         kvk_update *update);

#endif

/* The rows and state that a sequence has beyond its base, as the tokens of an update. */
#ifndef KVL_UNSAVED_ROWS_H
#define KVL_UNSAVED_ROWS_H

#include "llama/blob.h"

/* Zero it first. It stays where it is for as long as the update is used; then free its blob. */
typedef struct kvl_unsaved_rows {
    const kvk_llama *llama;
    kvl_blob blob;
    int64_t begin, first_seen;
    int32_t *cell_of[KVG_MAX_SECTIONS]; /* by position, from `begin` on; -1 for none */
    bool lacks_oldest;                  /* row of the stored window, which is then zeros */
    kvk_source source;
} kvl_unsaved_rows;

/* Sets an update's tokens, rows, coordinates and state. It also notices what the sequence's owner
 * has evicted. */
kvk_status kvl_unsaved_rows_take(const kvk_llama *llama, kvl_sequence *sequence,
                                 kvl_unsaved_rows *unsaved, kvk_update *update);

#endif

/* Going through a session's numbers in bounded memory. */
#ifndef TOOL_INSPECT_SCAN_H
#define TOOL_INSPECT_SCAN_H

#include "base/ranges.h"
#include "common/command.h"

enum {
    SCAN_RUN = 1024 /* numbers to decode at a time: whole groups of any dtype */
};

/* Set `session`, and leave the rest zero. Reading moves the progress bar. */
typedef struct scan {
    const kvk_session *session;
    uint8_t *rows[KVK_MAX_TENSORS]; /* what was read last, by tensor; state is in the first */
    uint64_t done;
} scan;

/* The start of `left` that one scan_rows() can take. */
kvk_range scan_batch(const kvk_layer *layer, kvk_range left);
kvk_status scan_rows(scan *reader, const kvk_layer *layer, kvk_range batch);

/* The same for the elements of one of a layer's state tensors, from `first` on. */
size_t scan_state_batch(const kvk_state_tensor *tensor, uint64_t first);
kvk_status scan_state(scan *reader, const kvk_layer *layer, size_t state, uint64_t first);

void scan_end(scan *reader);

uint64_t scan_state_elements(const kvk_state_tensor *tensor);

/* Decodes up to SCAN_RUN elements from `first` on, of `count` in all, and returns how many. Opaque
 * ones come as their bytes. */
size_t scan_decode(kvk_dtype dtype, const uint8_t *elements, size_t first, size_t count,
                   double *numbers);

/* The power of two to divide numbers of up to this size by, so that sums of their squares neither
 * overflow nor vanish. It is 0 for all but extreme ones. */
int scan_scale(double largest);

#endif

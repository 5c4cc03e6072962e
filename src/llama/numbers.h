/* A few tokens' cache as plain numbers, so that two can be compared. */
#ifndef KVL_NUMBERS_H
#define KVL_NUMBERS_H

#include "llama/blob.h"

/* The rows of each per-token tensor, and then each state tensor, as floats that belong to `memory`.
 * A tensor has none if a cell is missing, or if it is state that was not taken at cells.end. */
kvk_status kvl_numbers_take(const kvk_llama *llama, const kvl_blob *blob, kvk_range cells,
                            arena *memory, kvl_numbers *numbers);

/* The worst tensor's relative error, as far as both have numbers. */
double kvl_numbers_distance(const kvl_numbers *one, const kvl_numbers *other);

/* The distance that other kernels, batches and builds can explain. */
double kvl_rounding(const kvk_llama *llama);

bool kvl_blob_is_finite(const kvk_llama *llama, const kvl_blob *blob);

#endif

/* Finding NaNs and infinities without decoding. */
#ifndef KVK_CORE_NUMERIC_FINITE_H
#define KVK_CORE_NUMERIC_FINITE_H

#include "core/shape.h"

/* kvk_is_finite(), for a size in bytes. */
bool finite_bytes(kvk_dtype dtype, const uint8_t *bytes, size_t size);

/* KVK_DAMAGED if the bytes at `range` of state tensor `index` hold a NaN or plus infinity. State
 * that keeps a running maximum starts from minus infinity. */
kvk_status finite_state_check(const session_shape *shape, size_t index, kvk_range range,
                              const uint8_t *bytes);

#endif

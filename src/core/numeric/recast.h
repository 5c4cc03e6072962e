/* Copying packed rows into a caller's strided memory as another dtype. */
#ifndef KVK_CORE_NUMERIC_RECAST_H
#define KVK_CORE_NUMERIC_RECAST_H

#include "core/numeric/grid.h"

static inline bool recast_needed(const kvk_tensor *tensor, const kvk_output *to)
{
    return to->dtype != 0 && to->dtype != tensor->dtype;
}

/* Both are for an output that needs it. */
kvk_status recast_check(const kvk_tensor *tensor, const kvk_output *to);

/* Unpacks runs that follow one another, from the output's row `row` on. */
void recast_scatter(const kvk_tensor *tensor, const packed_rows *runs, size_t count,
                    const kvk_output *to, int64_t row);

#endif

/* Copying rows between their stored, packed form and a caller's strided memory. */
#ifndef KVK_CORE_NUMERIC_GRID_H
#define KVK_CORE_NUMERIC_GRID_H

#include "core/error.h"
#include "core/numeric/vector.h"

/* One tensor in a caller's memory, with every stride filled in. */
typedef struct grid {
    ptrdiff_t token, head, element;
    size_t heads;
    size_t head_bytes;
    size_t element_bytes; /* equal to head_bytes if a head's elements lie side by side */
} grid;

/* Strides of 0 become those of a packed array. */
grid grid_of(const kvk_tensor *tensor, uint64_t row_bytes, ptrdiff_t token, ptrdiff_t head,
             ptrdiff_t element);

/* Refuses an element stride for a dtype whose elements are not whole bytes. */
kvk_status grid_check(const kvk_tensor *tensor, ptrdiff_t element);

/* Packs `rows` rows from the caller's memory. */
void grid_gather(const grid *layout, const uint8_t *from, uint8_t *packed, size_t rows);

/* Unpacks runs that follow one another into the caller's memory. With `sum` it may bypass the
 * cache and advance that meanwhile, and grid_finish() must follow. */
void grid_scatter(const grid *layout, const packed_rows *runs, size_t count, uint8_t *to,
                  vector_sum *sum);
void grid_finish(void);

/* Has the processor look up the memory pages that `rows` rows, at least one, are about to go to.
 * It does that for many at once, where a store would wait for each in turn. */
void grid_approach(const grid *layout, const uint8_t *to, size_t rows);

#endif

/* Test data as a function of its address, so that nobody has to remember it. A
 * salt tells apart what different updates wrote to the same position. */
#ifndef TESTS_PATTERN_H
#define TESTS_PATTERN_H

#include <kvkeep.h>

void pattern_row(uint32_t salt, const kvk_layer *layer, size_t tensor, int64_t position, void *row);
void pattern_state(uint32_t salt, size_t index, int64_t taken_at, kvk_range bytes, void *out);
int32_t pattern_id(uint32_t salt, int64_t position);
int32_t pattern_coord(uint32_t salt, int64_t position, uint32_t axis);
kvk_span pattern_span(uint32_t salt, int64_t begin, int64_t end);

#endif

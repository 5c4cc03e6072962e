/* Numbers as text, with the fewest digits that read back exactly in their dtype. */
#ifndef TOOL_NUMBER_H
#define TOOL_NUMBER_H

#include <kvkeep.h>

typedef struct numeral {
    char text[40];
    bool finite; /* if not, JSON needs it in quotes */
} numeral;

/* Element `index` of a row, at any alignment, of any dtype but an opaque one. */
numeral number_format(kvk_dtype dtype, const unsigned char *row, size_t index);

/* A spreadsheet takes -inf for a formula, so CSV has a number that overflows to it. */
const char *number_in_csv(const numeral *number);

#endif

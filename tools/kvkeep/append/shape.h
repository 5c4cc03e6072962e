/* What every line of an append must look like. An existing session decides it,
 * or else the first line. */
#ifndef TOOL_APPEND_SHAPE_H
#define TOOL_APPEND_SHAPE_H

#include <kvkeep.h>

typedef enum shape_ids {
    IDS_UNDECIDED,
    IDS_PRESENT,
    IDS_ABSENT
} shape_ids;

/* `layout` points into the struct, so it is not to be copied. */
typedef struct shape {
    const char *session; /* the one that decided it, or NULL */
    shape_ids ids;
    kvk_tensor tensors[2]; /* of head size 0 until it is decided */
    kvk_layer layer;
    kvk_layout layout;
} shape;

/* One layer with one head of keys and one of values. `dtype` may be 0, for f64. */
void shape_init(shape *wanted, kvk_dtype dtype);

/* Takes on a session's shape. `dtype`, unless 0, must be the session's. */
kvk_status shape_adopt(shape *wanted, const char *name, const kvk_session *session,
                       kvk_dtype dtype);

/* Check a line against the shape, deciding what is still open. A length of 0
 * stands for an absent field. */
kvk_status shape_fit_lengths(shape *wanted, size_t key_length, size_t value_length);
kvk_status shape_fit_id(shape *wanted, bool has_id);

/* The field of a line that fills a tensor: "key" or "value". */
const char *shape_field(const kvk_tensor *tensor);

/* Where a tensor starts in a token's bytes. layer.tensor_count gives their size. */
size_t shape_offset(const shape *wanted, size_t tensor);

#endif

#include "kvkeep/inspect/scan.h"

#include "common/memory.h"
#include "kvkeep/progress.h"

#include <stdlib.h>

enum {
    BATCH_BYTES = 2 << 20,
    STATE_BATCH = KVK_MAX_ROW_BYTES / sizeof(double),
    EXTREME_SCALE = 600
};

static uint8_t *room_of(scan *reader)
{
    if (!reader->rows[0])
        reader->rows[0] = must(malloc(KVK_MAX_ROW_BYTES));
    return reader->rows[0];
}

static kvk_status advance(scan *reader, uint64_t bytes)
{
    reader->done += bytes;
    return progress_step(reader->done, reader->session->bytes);
}

kvk_range scan_batch(const kvk_layer *layer, kvk_range left)
{
    uint64_t row_bytes = 0;
    for (size_t t = 0; t < layer->tensor_count; t++)
        row_bytes += kvk_row_bytes(&layer->tensors[t]);
    int64_t rows = 1 + (int64_t)(BATCH_BYTES / (row_bytes + 1));
    return (kvk_range){left.begin, left.end - left.begin < rows ? left.end : left.begin + rows};
}

kvk_status scan_rows(scan *reader, const kvk_layer *layer, kvk_range batch)
{
    kvk_output outputs[KVK_MAX_TENSORS];
    uint8_t *room = room_of(reader);
    uint64_t bytes = 0;
    for (size_t t = 0; t < layer->tensor_count; t++) {
        reader->rows[t] = room + bytes;
        outputs[t] = (kvk_output){.data = reader->rows[t]};
        bytes += kvk_row_bytes(&layer->tensors[t]) * (uint64_t)(batch.end - batch.begin);
    }
    TRY(kvk_read_layer(reader->session, layer->number, &batch, outputs, layer->tensor_count));
    return advance(reader, bytes);
}

uint64_t scan_state_elements(const kvk_state_tensor *tensor)
{
    uint64_t count = 1;
    for (uint32_t i = 0; i < tensor->rank; i++)
        count *= tensor->shape[i];
    return count;
}

size_t scan_state_batch(const kvk_state_tensor *tensor, uint64_t first)
{
    uint64_t left = scan_state_elements(tensor) - first;
    return left < STATE_BATCH ? (size_t)left : STATE_BATCH;
}

kvk_status scan_state(scan *reader, const kvk_layer *layer, size_t state, uint64_t first)
{
    const kvk_state_tensor *tensor = &layer->states[state];
    size_t index = state;
    for (const kvk_layer *before = reader->session->layout.layers; before < layer; before++)
        index += before->state_count;
    int64_t begin = (int64_t)kvk_dtype_bytes(tensor->dtype, first);
    uint64_t bytes = kvk_dtype_bytes(tensor->dtype, scan_state_batch(tensor, first));
    TRY(kvk_read_state(reader->session, index, &(kvk_range){begin, begin + (int64_t)bytes},
                       room_of(reader)));
    return advance(reader, bytes);
}

void scan_end(scan *reader)
{
    free(reader->rows[0]);
    reader->rows[0] = NULL;
}

size_t scan_decode(kvk_dtype dtype, const uint8_t *elements, size_t first, size_t count,
                   double *numbers)
{
    size_t step = count - first < SCAN_RUN ? count - first : SCAN_RUN;
    (void)kvk_decode(KVK_IS_OPAQUE(dtype) ? KVK_U8 : dtype,
                     elements + kvk_dtype_bytes(dtype, first), step, numbers);
    return step;
}

int scan_scale(double largest)
{
    if (largest < 0x1p-300)
        return -EXTREME_SCALE;
    return largest > 0x1p300 ? EXTREME_SCALE : 0;
}

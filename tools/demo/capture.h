/* A captured cache in memory, where it stands in for an inference engine's.
 * It is read without kvkeep's importer, so that it is an independent reference. */
#ifndef DEMO_CAPTURE_H
#define DEMO_CAPTURE_H

#include <kvkeep.h>

enum {
    CAPTURE_MAX_LAYERS = 128,
    CAPTURE_MAX_TENSORS = 2 * CAPTURE_MAX_LAYERS
};

/* Every layer has K and V of one shape, in bf16. */
typedef struct capture {
    kvk_model model;
    kvk_layout layout;
    int64_t tokens;
    int32_t *ids;
    size_t tensor_count;
    const uint8_t *data[CAPTURE_MAX_TENSORS]; /* [head][token][element], in layout order */
    uint32_t heads;
    size_t head_bytes;

    kvk_tensor tensors[2];
    kvk_layer layers[CAPTURE_MAX_LAYERS];
    uint8_t *file;
} capture;

/* Call capture_free() afterwards, whatever the result. */
kvk_status capture_load(const char *path, capture *cache);
void capture_free(capture *cache);

/* Where one head of one token is. */
const uint8_t *capture_at(const capture *cache, size_t tensor, uint32_t head, int64_t position);

#endif

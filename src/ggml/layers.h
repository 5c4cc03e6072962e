/* Which layers attend, slide or recur. llama.cpp decides that by architecture. */
#ifndef KVG_LAYERS_H
#define KVG_LAYERS_H

#include "ggml/cursor.h"
#include "ggml/gguf.h"

/* The keys of a GGUF file that have a say. */
typedef enum kvg_key {
    KVG_BLOCKS,
    KVG_HEADS,
    KVG_KV_HEADS,
    KVG_FEED_FORWARD,
    KVG_WINDOW,
    KVG_WINDOW_PATTERN,
    KVG_FULL_INTERVAL,
    KVG_SHARED_LAYERS,
    KVG_NEXTN_LAYERS,
    KVG_LATENT_KEY,
    KVG_INDEXER_KEY,
    KVG_RECURRENT_PATTERN,
    KVG_ORIGINAL_LENGTH,
    KVG_KEY_COUNT
} kvg_key;

/* Sets the layers, the window and the original length of a model that has its architecture. */
kvk_status kvg_describe_layers(const kvg_numbers keys[KVG_KEY_COUNT], arena *memory,
                               kvg_model *model);

#endif

/* What a GGUF file says of a model's cache, read without llama.cpp. */
#ifndef KVG_GGUF_H
#define KVG_GGUF_H

#include "base/arena.h"
#include "base/arguments.h"

typedef struct kvg_layer {
    bool attends, slides,
        recurs;     /* whether the first, the second and the recurrent section have it */
    uint32_t heads; /* of K and V; 0 if unknown */
} kvg_layer;

typedef struct kvg_model {
    const char *name; /* general.name, or else the architecture; fit for a kvk_model */
    const char *architecture;
    const kvg_layer *layers;
    uint32_t layer_count;
    bool latent;              /* its cache has no V */
    bool indexed;             /* a second section is an indexer, where other models have a window */
    int64_t window;           /* llama.cpp's n_swa; 0 if the file does not say */
    uint64_t parameters;      /* in all its tensors, over all parts of a split model */
    const char *const *paths; /* of all those parts */
    size_t path_count;
    bool long_rope; /* it has one set of RoPE frequencies for short contexts and one for long */
    uint32_t original_length; /* the longest context that is short; 0 if the file does not say */
    bool learned_positions;   /* they are the rows of a table */
} kvg_model;

/* Reads only the headers. A failure names the file. */
kvk_status kvg_model_read(const char *path, arena *memory, kvg_model *model);

#endif

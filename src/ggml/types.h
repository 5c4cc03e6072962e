/* ggml's types as kvkeep's dtypes, and the names under which a state is stored. */
#ifndef KVG_TYPES_H
#define KVG_TYPES_H

#include "kvkeep.h"

#define KVG_KEYS "keys"
#define KVG_VALUES "values"
#define KVG_CONV "conv"
#define KVG_RECURRENT "recurrent"
#define KVG_INDEX_KEYS "index_keys"
#define KVG_INDEX_VALUES "index_values"
#define KVG_EMBEDDING_CONV "embedding_conv"

/* Notes. The first has a character for each layer of the layout: the attention section that has
 * it, from '0', or '-'. The others count those sections, and the layers that a recurrent one
 * states. */
#define KVG_LAYER_SECTIONS "llama.layer_sections"
#define KVG_ATTENTION_SECTIONS "llama.attention_sections"
#define KVG_RECURRENT_LAYERS "llama.recurrent_layers"

/* Notes that the adapter adds, as decimal numbers, for an export: the version of its state (2 if
 * there is none), and llama.cpp's n_swa (one more than the layers' window if there is none). */
#define KVG_SLOT_VERSION "llama.slot_version"
#define KVG_MODEL_WINDOW "llama.n_swa"

/* `type` is from 0 to 255. */
kvk_dtype kvg_dtype_of(int32_t type);

/* -1 if ggml has no such type. */
int32_t kvg_type_of(kvk_dtype dtype);

/* 0 if its elements come in groups, or are opaque. */
static inline uint32_t kvg_element_bytes(kvk_dtype dtype)
{
    return KVK_IS_OPAQUE(dtype) ? 0 : (uint32_t)kvk_dtype_bytes(dtype, 1);
}

#endif

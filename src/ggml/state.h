/* The bytes in which llama.cpp keeps a sequence's state: finding the rows in them, and laying
 * them out. They do not say which sections they have, so parsing is strict, to the last byte. */
#ifndef KVG_STATE_H
#define KVG_STATE_H

#include "support/arena.h"
#include "support/failure.h"

/* Layers that see everything, layers with a window, and recurrent ones; in that order. */
#define KVG_MAX_SECTIONS 3

/* One layer's K or V; or in a recurrent section, its R or S. */
typedef struct kvg_tensor {
    int32_t type;           /* ggml's number */
    uint64_t row_bytes;     /* of one cell */
    uint32_t element_bytes; /* if not 0, it is transposed: [element][cell] */
    uint64_t offset;        /* of its rows */
} kvg_tensor;

typedef struct kvg_section {
    bool recurrent;
    uint32_t streams, stream; /* how many the cache has, and the one that has the cells */
    bool transposed;          /* llama.cpp's v_trans, which it has even with no V */
    uint32_t layers;          /* as stated; a recurrent section counts all of the model's */

    /* All layers' K, then all their V if they have any; or all R, then all S. Unknown, and so
     * none, if an attention section has no cells. */
    kvg_tensor *tensors;
    size_t tensor_count;

    uint32_t cell_count; /* 1 in a recurrent section */
    int32_t *cells;      /* [cell][coords], in the order of the rows; [1] if recurrent */
} kvg_section;

typedef struct kvg_state {
    uint32_t coords;  /* 1: a position; 3 with M-RoPE: a position, x and y */
    int32_t sequence; /* the id that the cells carry */
    bool whole_cache; /* as in a prompt-cache file, where a recurrent cell has an id too */
    kvg_section sections[KVG_MAX_SECTIONS];
    size_t section_count;
} kvg_state;

/* Bytes in memory or in a file. Only those from `begin` to `end` are asked for. */
typedef struct kvg_bytes {
    kvk_status (*move)(void *context, uint64_t offset, void *data, size_t size);
    void *context;
    uint64_t begin, end;
} kvg_bytes;

/* Parses the state of one sequence that is not empty. With `like`, only that state's kinds of
 * sections and coordinates are tried. KVK_UNSUPPORTED says where the likeliest reading failed. */
kvk_status kvg_state_parse(const kvg_bytes *from, const kvg_state *like, kvf_arena *memory,
                           kvg_state *state);

/* Sets the offsets of a state's tensors and to->end, and writes all but the rows. If to->move is
 * NULL it only measures, and needs no `cells`. */
kvk_status kvg_state_write(kvg_state *state, kvg_bytes *to);

#endif

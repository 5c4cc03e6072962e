/* The bytes in which llama.cpp keeps a sequence's state: finding the rows in them, and laying
 * them out. They do not say which sections they have, so parsing is strict, to the last byte.
 *
 * Whatever the build, a parsed state has the same sections, so that its user needs to know little:
 * - Give the build's LLAMA_STATE_SEQ_VERSION as `like->version` from the first parse on. The bytes
 *   alone may fit several versions, and then get the lowest.
 * - Call kvg_settle() of mapping.h on the first state, before looking at its sections. The bytes do
 *   not tell an indexer from a window. States that are parsed like that one need nothing.
 * - Set `ids` before writing a state.
 * - Unless kvg_can_copy_part(), llama_memory_seq_cp() of a range aborts the process.
 * - Compare only tensors for which kvg_is_repeatable().
 * - Beside KVG_SLOT_VERSION, note KVG_MODEL_WINDOW. Build 9222 reuses an exported window only if
 *   it has all n_swa rows.
 * - kvg_rotation() of mapping.h gives the model's field for what the state says of its rotation.
 * - From build 9601 on, a window has only the cells that the last token saw: n_swa, or with chunked
 *   attention those of its chunk. */
#ifndef KVG_STATE_H
#define KVG_STATE_H

#include "base/arena.h"
#include "base/arguments.h"

/* Layers that see everything, layers with a window, and recurrent ones; in that order. */
#define KVG_MAX_SECTIONS 3

/* The versions of slot files, which are also those of the states in them. */
enum {
    KVG_FIRST_VERSION = 2,
    KVG_CELL_IDS_VERSION = 3, /* a cell with coordinates has its token's id too */
    KVG_ROTATION_VERSION = 4, /* attention states its rotation */
    KVG_LAST_VERSION = 4
};

#define KVG_STATE_MAGIC 0xaf143cd8U       /* a state in memory begins with it, and a sequence */
#define KVG_CHECKPOINTS_MAGIC 0x504b4353U /* "SCKP", of what llama-server appends to a slot */

/* One layer's K or V; or in a recurrent section, its R, its S or its P. */
typedef struct kvg_tensor {
    int32_t type;           /* ggml's number */
    uint64_t row_bytes;     /* of one cell */
    uint32_t element_bytes; /* if not 0, it is transposed: [element][cell] */
    uint32_t layer;         /* of a P: the index of the R that it follows */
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

    /* So many of those come after the others. In the first section they are an indexer's K and V,
     * which llama.cpp keeps apart, in the same cells. In a recurrent one they are P, the
     * convolution of a layer's own embeddings. */
    size_t extra_count;
    uint32_t indexer_layers;

    /* The sizes of the Hadamard transforms of K and V, or 0 for none. */
    uint32_t rotation[2], indexer_rotation[2];

    uint32_t cell_count; /* 1 in a recurrent section */
    int32_t *cells;      /* [cell][coords], in the order of the rows; [1] if recurrent */
} kvg_section;

typedef struct kvg_state {
    uint32_t version;
    uint32_t coords;  /* 1: a position; 3 with M-RoPE: a position, x and y */
    int32_t sequence; /* the id that the cells carry */
    bool whole_cache; /* as in a prompt-cache file, where a recurrent cell has an id too */
    kvg_section sections[KVG_MAX_SECTIONS];
    size_t section_count;

    /* For writing: the token at each of the cells' positions. Only cells with coordinates have
     * one, and those are never shifted. NULL writes none, which a state with P refuses. */
    const int32_t *ids;
} kvg_state;

/* Without the extra ones. */
static inline size_t kvg_own_tensors(const kvg_section *section)
{
    return section->tensor_count - section->extra_count;
}

static inline bool kvg_recurs(const kvg_state *state)
{
    return state->section_count > 0 && state->sections[state->section_count - 1].recurrent;
}

/* To another sequence: not to another stream, nor with an indexer beside recurrent layers. */
static inline bool kvg_can_copy_part(const kvg_state *state)
{
    const kvg_section *first = state->sections;
    return !first->recurrent && first->streams == 1 &&
           !(first->indexer_layers > 0 && kvg_recurs(state));
}

/* Whether the same tokens give the same rows. Beside recurrent layers, a part of an indexer's row
 * is room for pooled keys, and holds whatever the cell held before. */
static inline bool kvg_is_repeatable(const kvg_state *state, size_t section, size_t tensor)
{
    return section > 0 || !kvg_recurs(state) || tensor < kvg_own_tensors(state->sections);
}

/* Beside recurrent layers an indexer has no RoPE, and needs the extended cell only for the ids. */
static inline uint32_t kvg_indexer_coords(const kvg_state *state)
{
    bool plain = kvg_recurs(state) && state->sections[state->section_count - 1].extra_count == 0;
    return plain ? 1 : state->coords;
}

/* A cell is a position, a count of sequences, any further coordinates, perhaps the token's id, and
 * the sequence. */
#define KVG_MOST_CELL_WORDS 6
static inline size_t kvg_cell_words(uint32_t version, uint32_t coords)
{
    return coords + 2 + (coords > 1 && version >= KVG_CELL_IDS_VERSION);
}

/* Bytes in memory or in a file. Only those from `begin` to `end` are asked for. */
typedef struct kvg_bytes {
    kvk_status (*move)(void *context, uint64_t offset, void *data, size_t size);
    void *context;
    uint64_t begin, end;
} kvg_bytes;

/* Parses the state of one sequence that is not empty, and skips what llama-server appends to it.
 * `like` may be NULL. If it has a version, or sections, only those are tried.
 * KVK_UNSUPPORTED says where the likeliest reading failed. */
kvk_status kvg_state_parse(const kvg_bytes *from, const kvg_state *like, arena *memory,
                           kvg_state *state);

/* Makes the second section, which has the cells of the first, the first's indexer. */
kvk_status kvg_state_take_indexer(kvg_state *state, arena *memory);

/* Sets the offsets of a state's tensors and to->end, and writes all but the rows. If to->move is
 * NULL it only measures, and needs no `cells`. */
kvk_status kvg_state_write(kvg_state *state, kvg_bytes *to);

#endif

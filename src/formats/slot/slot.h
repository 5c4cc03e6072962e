/* llama.cpp's files: llama-server's slots, and prompt caches. Each is a magic number, a version,
 * a count of tokens, the tokens, and a state. A prompt cache names its architecture before that. */
#ifndef KVF_FORMATS_SLOT_SLOT_H
#define KVF_FORMATS_SLOT_SLOT_H

#include "formats/export.h"
#include "formats/file.h"
#include "ggml/mapping.h"

enum {
    KVF_SLOT_MAGIC = 0x67677371,
    KVF_PROMPT_CACHE_MAGIC = 0x6767736e,
    KVF_PROMPT_CACHE_LEAD = 7 /* its version is so much higher than a slot's */
};

_Static_assert(KVK_FIRST_SLOT_VERSION == KVG_FIRST_VERSION &&
                   KVK_LAST_SLOT_VERSION == KVG_LAST_VERSION,
               "kvkeep_formats.h names the versions");

/* From build 10405 on, a slot's tokens are packed: this mark, a version, their count, the ids, a
 * count of media, and those. */
enum {
    KVF_PACKED_MARK = -1,
    KVF_PACKED_VERSION = 1,
    KVF_PACKED_WORDS = 4 /* beside the ids, with no media */
};

/* Metadata, in the order of its keys: what an export needs to give the same file again. */
#define KVF_SLOT_PACKED "llama.packed_tokens"
#define KVF_SLOT_SEQUENCE "llama.sequence"
#define KVF_SLOT_STREAM "llama.stream"
#define KVF_SLOT_STREAMS "llama.streams"
#define KVF_SLOT_UNREAD "llama.unread_tokens" /* the position, then the ids that have no cells */
#define KVF_SLOT_TRANSPOSED "llama.v_trans"
#define KVF_SLOT_VERSION "llama.version"
#define KVF_SLOT_WINDOW_CELLS "llama.window_cells" /* unless that section had every token */

/* The `reader` of such a file. */
typedef struct kvf_slot {
    bool prompt_cache, packed;
    uint32_t version; /* as of a slot */
    uint32_t token_count;
    uint64_t tokens_at;
    int64_t first_media;   /* its position, or KVK_UNSET */
    bool only_front;       /* no more than the tokens before that have been paired with cells */
    char architecture[64]; /* "" if the file does not say */
    kvg_state state;
    uint32_t *cell_of[KVG_MAX_SECTIONS]; /* an attention section's cells, by position */

    const kvg_model *model; /* from a GGUF file, or NULL */
    const char *weights;    /* its digest, once it is known */
    kvg_mapping mapping;    /* its windows are what the file holds */
    kvk_layer *layers;      /* the same, with the windows that are stored */

    bool has_engine; /* kvk_file_use_engine() was called */
    int64_t window;  /* what it chose; KVK_UNSET leaves that to the file */
    int64_t masked;  /* rows of zeros that stand in front of the window's cells */
} kvf_slot;

/* The section of the layers that slide, or NULL. */
static inline const kvg_section *window_section_of(const kvg_state *state)
{
    return state->section_count > 1 && !state->sections[1].recurrent ? &state->sections[1] : NULL;
}

static inline int64_t kvf_widest_window(const kvk_layout *layout)
{
    int64_t window = 0;
    for (size_t i = 0; i < layout->layer_count; i++)
        window = max64(window, layout->layers[i].window);
    return window;
}

/* A transposed tensor is an array whose heads are single elements. */
static inline kvf_array array_of(const kvg_section *section, const kvg_tensor *tensor)
{
    uint64_t piece = tensor->element_bytes != 0 ? tensor->element_bytes : tensor->row_bytes;
    return (kvf_array){tensor->offset, tensor->row_bytes / piece, section->cell_count, piece};
}

bool kvf_slot_recognise(const uint8_t *start, size_t size);
kvk_status kvf_slot_open(kvk_file *file);
bool kvf_is_slot(const kvk_file *file);

/* Refuses a slot of which only the front can be read, unless its engine asks for that. */
kvk_status kvf_slot_check_paired(const kvk_file *file);

/* Where the file stops being exact, or KVK_UNSET, if its text is known to be up to `sound`. */
int64_t kvf_slot_inexact_from(const kvf_slot *slot, int64_t sound);

/* Each sets a part of an open file's cache: the metadata; the model and the layout. */
kvk_status kvf_slot_annotate(kvk_file *file);
kvk_status kvf_slot_describe(kvk_file *file);

/* Describes it again, as computed by a model. `weights` may be NULL. */
kvk_status kvf_slot_take_model(kvk_file *file, const kvg_model *model, const char *weights);

kvk_status kvf_slot_write(kvf_export *job, const kvk_export_options *options);

#endif

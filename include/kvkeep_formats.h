/* kvkeep's optional library for cache files: import and export.
 * Link with kvkeep-formats. The conventions of kvkeep.h apply. */
#ifndef KVKEEP_FORMATS_H
#define KVKEEP_FORMATS_H

#include "kvkeep.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Bytes in a safetensors file's header. Every export fits. */
#define KVK_MAX_FILE_HEADER (64 << 20)

/* Tensors in a safetensors file. Every session without checkpoints fits. */
#define KVK_MAX_FILE_TENSORS (KVK_MAX_LAYOUT_TENSORS + 64)

#define KVK_MAX_SLOT_TOKENS (1 << 21) /* in a llama.cpp file */
#define KVK_MAX_STREAMS 4096          /* of its cache */

/* Of slot files. llama.cpp writes 2 in build 9222, 3 in 10705, and 4 in 11434 and release 1.0.0. */
#define KVK_FIRST_SLOT_VERSION 2
#define KVK_LAST_SLOT_VERSION 4

typedef enum kvk_format {
    KVK_FORMAT_SAFETENSORS = 0, /* kvkeep's own form, which loses nothing */
    KVK_FORMAT_LLAMA_SLOT = 1,  /* llama-server's, for a session that came from llama.cpp */
    KVK_FORMAT_MLX = 2,         /* mlx-lm's prompt cache */
    KVK_FORMAT_NPY = 3          /* some rows as one array of NumPy's, which is not imported */
} kvk_format;

typedef struct kvk_import_options {
    size_t size;
    const char *model; /* for a file that names no model; a file that names another is refused */
    bool replace;      /* a session that the file does not extend may be replaced */
    kvk_progress progress;
    kvk_drops drops;   /* under the store's budget */
    const char *scope; /* for a file that names no scope; a file that names another is refused */
} kvk_import_options;

static inline kvk_import_options kvk_import_options_init(void)
{
    kvk_import_options options;
    memset(&options, 0, sizeof options);
    options.size = sizeof options;
    return options;
}

/* A cache file that is open for import, for one thread at a time. */
typedef struct kvk_file kvk_file;

/* Recognises a file by its content and checks its structure: safetensors, a prompt cache of
 * mlx-lm's, or a slot or a prompt cache of llama.cpp's. The last two are inexact from an image on,
 * and from the first cell that is out of order, as after a context shift. On failure *file is NULL.
 * Errors: KVK_NOT_FOUND, KVK_INVALID, KVK_LIMIT, KVK_UNSUPPORTED, KVK_IO. */
KVK_API kvk_status kvk_file_open(const char *path, kvk_file **file);

/* Names the model that computed one of llama.cpp's files, which say nothing of it. The session then
 * has the model's name, a digest of its weights, and its true layers and heads, so that the
 * llama.cpp adapter can resume it. The file does not show other weights of the same shape, a LoRA
 * adapter or RoPE settings; for those, the adapter computes some of its tokens again first.
 * Errors: KVK_WRONG_MODEL (its layers do not fit), and those of kvk_file_open(). */
KVK_API kvk_status kvk_file_use_gguf(kvk_file *file, const char *path);

/* Checks that an import with this `model` option would be allowed, before any
 * store is opened or created for it. */
KVK_API kvk_status kvk_file_check_model(const kvk_file *file, const char *model);

/* The same for the `scope` option. */
KVK_API kvk_status kvk_file_check_scope(const kvk_file *file, const char *scope);

/* NULL is allowed. */
KVK_API void kvk_file_close(kvk_file *file);

/* Stores a file as `session`, all or nothing, in under 64 MiB of heap.
 *
 * The file extends an existing session if the scope, the model, the layout and all
 * that both hold agree, they hold something in common, and the file has every token
 * from the session's position to its own. Then only what is new is stored. The
 * session keeps its positions, its pin and its limit on checkpoints, and gains the
 * file's pin and those of its checkpoints that it can take. Otherwise the session
 * is refused, with the place where they differ.
 *
 * A llama.cpp file may continue a session whose sliding layers cannot take it: it lacks rows that
 * they need, or is in position order and has more than they keep. The session is then stored anew,
 * with its metadata and its pin, but without its checkpoints. So is a session with a probe
 * (KVK_PROBE_NOTE) that a file without one continues. It loses the probe, so that an engine checks
 * it before use.
 *
 * A new session of a named model shares blocks with its longest match, if that has the same bytes.
 *
 * With `replace`, the session ends as the file has it, whatever it held and even
 * if it was damaged. Where extending it gives that, only what is new is stored.
 *
 * `options` and `change` may be NULL. Errors: KVK_WRONG_MODEL (or scope),
 * KVK_WRONG_LAYOUT, KVK_CONFLICT (any other difference, or another writer came
 * first), KVK_INVALID (the file does not match its checksums), and those of kvk_append(). */
KVK_API kvk_status kvk_import(kvk_store *store, const char *session, kvk_file *file,
                              const kvk_import_options *options, kvk_change *change);

/* Sets the model, layout, scope, ids and spans of a prompt from kvk_prompt_init() to the file's.
 * They belong to the file. `store` is where a digest of the weights is remembered. Errors:
 * KVK_UNSUPPORTED (it has no ids, or has evicted tokens), KVK_LIMIT (KVK_MAX_SLOT_TOKENS). */
KVK_API kvk_status kvk_file_describe(kvk_file *file, const kvk_store *store, kvk_prompt *prompt);

typedef enum kvk_flash_attention {
    KVK_FLASH_AS_SAVED = 0, /* as in the file that was last imported; otherwise on */
    KVK_FLASH_ON = 1,
    KVK_FLASH_OFF = 2
} kvk_flash_attention;

/* kvk_save(), with the file's rows, state and metadata. Unlike an import, it may have no name, may
 * diverge from its session, and takes stored rows for the same tokens in place of the file's.
 * `prompt` is from kvk_file_describe(), with your session, scope or model. `also` may be NULL. Its
 * flags, expectations, checkpoint_label, max_checkpoints, progress and drops apply. With no name it
 * verifies all of the file, since only a prefix may be kept. */
KVK_API kvk_status kvk_file_save(kvk_store *store, kvk_file *file, const kvk_prompt *prompt,
                                 const kvk_update *also, kvk_change *change);

/* The same on a base, such as kvk_match() gives, so that the stored prefix is not checked while
 * other writers wait. `also` may have metadata too. The prompt may be a shorter front of the
 * file's: KVK_NOT_HELD if the file lacks the windows or the state of that position. */
KVK_API kvk_status kvk_file_save_on(kvk_store *store, kvk_file *file, const kvk_prompt *prompt,
                                    kvk_base *base, const kvk_update *also, kvk_change *change);

/* What one of llama.cpp's files shows of its engine. It belongs to the file, and may gain fields.
 */
typedef struct kvk_slot {
    uint32_t version, streams; /* these three are as an export for that engine needs them */
    kvk_flash_attention flash_attention;
    bool slides, recurs; /* some of its layers */
    int64_t text;        /* tokens before the first image or sound */
    int64_t in_order;    /* and before the first cell that is out of order */
    bool has_media;      /* under M-RoPE, the file is then described only as far as its text */
} kvk_slot;

/* KVK_INVALID for a file of another format. */
KVK_API kvk_status kvk_file_slot(kvk_file *file, const kvk_slot **slot);

/* Condenses a slot of a few fixed tokens, for KVK_PROBE_NOTE. Its tolerance allows for other
 * kernels and devices. */
KVK_API kvk_status kvk_file_probe(kvk_file *file, kvk_probe *probe);

/* For a program that runs the llama.cpp which saved `file`, and knows what happened to the slot.
 *
 * The file gets the model of `example`, another slot of that engine's. That has been described, and
 * stays open meanwhile; threads may share it. Cells that are out of order no longer count as a
 * shift, the file has no metadata, and saving a number that is not finite fails with KVK_INVALID.
 *
 * `window` is llama.cpp's n_swa, or KVK_UNSET if that is unknown. Sliding layers keep just the rows
 * that the next token needs, so that all slots have one layout. With KVK_NO_WINDOW they keep all,
 * and a file that lacks some is refused with KVK_NOT_HELD. After a failure, only close the file. */
KVK_API kvk_status kvk_file_use_engine(kvk_file *file, const kvk_file *example, int64_t window);

/* Neither series of mlx-lm's releases reads the other's files. */
typedef enum kvk_mlx_layout {
    KVK_MLX_AS_SAVED = 0, /* as in the file that was last imported; otherwise the newest */
    KVK_MLX_0_31 = 1,     /* also for earlier releases */
    KVK_MLX_0_32 = 2
} kvk_mlx_layout;

typedef struct kvk_export_options {
    size_t size;
    kvk_format format;
    uint32_t mode; /* of the file, whatever the umask; 0600 by default */
    kvk_progress progress;

    /* Of the server that is to read a slot file. It has one stream if its cache is unified, and
     * otherwise one for each slot. 0 is as in the file that was last imported, or else 1. */
    kvk_flash_attention flash_attention;
    uint32_t streams;

    kvk_mlx_layout mlx_layout;

    /* What a .npy file holds, as [layer][tensor][head][token][element]. Choosing a layer or a
     * tensor removes that axis. Floating-point and quantised dtypes that NumPy lacks become f32. */
    int64_t layer;      /* its number; KVK_UNSET by default, for all that have the tensor */
    const char *tensor; /* NULL for all */
    kvk_range range; /* cut at the session's end; {0, INT64_MAX} by default, for all that is held */

    /* The only one that the server reads. 0 is that of the file that was last imported, or else of
     * the llama.cpp that began the session. */
    uint32_t slot_version;

    /* The model that mlx-lm's command line is to load for an MLX file. With NULL, that is the
     * session's, if its name says everything about the cache. */
    const char *model;

    /* The server will be sent a prompt that begins with all of a slot's tokens, and has more. It
     * may then reuse sliding windows that it could not take a token back in. Some builds want
     * `masked_rows` more in a window than they read, and get zeros. With none, a slot of version 4
     * that is no longer than its window gets the checkpoint without which release 1.0.0 would not
     * reuse it. */
    bool continued;
    uint32_t masked_rows;
} kvk_export_options;

static inline kvk_export_options kvk_export_options_init(void)
{
    kvk_export_options options;
    memset(&options, 0, sizeof options);
    options.size = sizeof options;
    options.mode = 0600;
    options.layer = KVK_UNSET;
    options.range.end = INT64_MAX;
    return options;
}

/* Writes a session to `path`, atomically and durably, in under 64 MiB of heap.
 * After any failure but KVK_UNKNOWN_OUTCOME, what was there is still there. A
 * symbolic link is followed. `options` may be NULL.
 * Errors: KVK_INVALID (a directory, a device or a store's own file),
 * KVK_NOT_FOUND (no such directory), KVK_IO, KVK_NO_SPACE, KVK_DAMAGED,
 * KVK_CANCELLED, KVK_LIMIT (its checkpoints take it past KVK_MAX_FILE_TENSORS),
 * KVK_UNSUPPORTED (a file that its engine would misread). For .npy also KVK_NOT_FOUND and
 * KVK_NOT_HELD (what was chosen), and KVK_INVALID (it makes no one array). */
KVK_API kvk_status kvk_export(const kvk_session *session, const char *path,
                              const kvk_export_options *options);

/* The same into an open, empty file, such as one in memory. It is neither atomic nor synced, and
 * `mode` is not used. */
KVK_API kvk_status kvk_export_to(const kvk_session *session, int fd,
                                 const kvk_export_options *options);

/* Writes other bytes, such as a report, as kvk_export() writes its file: whole or not at all, with
 * `mode` whatever the umask, and never over a device or a store's own file.
 * Errors: KVK_INVALID, KVK_NOT_FOUND (no such directory), KVK_IO, KVK_NO_SPACE. */
KVK_API kvk_status kvk_write_file(const char *path, const void *data, size_t size, uint32_t mode);

#ifdef __cplusplus
}
#endif

#endif

/* kvkeep: a durable store for the attention (KV) caches of language models.
 *
 * Where to start
 * - kvk_open() opens or makes a store: a directory of sessions, each one conversation's cache.
 * - Say what computed the cache in a kvk_model, and what shape it has in a kvk_layout.
 * - An engine needs two calls for each prompt. kvk_resume() finds the longest stored prefix, which
 *   kvk_read() copies out. After computing the rest, kvk_save() stores it.
 * - To manage a session by name instead, kvk_append() adds and evicts tokens in one transaction.
 *   kvk_snapshot_begin(), kvk_find() and kvk_read() give them back.
 * - kvk_set_budget() bounds the disk, and kvk_verify() checks a store.
 * - For llama.cpp, files and S3, see kvkeep_llama.h, kvkeep_formats.h and kvkeep_remote.h.
 *
 * Caveats
 * - Keep a store on a local file system. A network one is refused.
 * - Handles do not survive fork(). In the child they fail with KVK_FORKED and
 *   can still be closed. The child may open the store again.
 * - End snapshots soon. Space that is freed under one cannot be reused or erased.
 * - Every record of kvkeep's is checksummed, but LMDB's own pages are not.
 *   Damage to those can crash the process that reads them.
 *
 * Conventions
 * - A function that can fail returns a kvk_status, and kvk_error() has the
 *   message. A failure changes nothing in the store, except that after
 *   KVK_UNKNOWN_OUTCOME the change may or may not have happened, and that evictions to make
 *   room may have. After a failed read, ignore what is in the destination.
 * - The library never prints, exits or aborts, and keeps no pointer that it was
 *   given, except a snapshot's or a writer's callback. It starts threads only when asked to, and
 *   for as long as a large read or commit waits for the disk.
 * - Threads may share a store. A snapshot, with all that came from it, is for
 *   one thread at a time.
 * - A position is a token's index since the session began; eviction never
 *   renumbers. Ranges are half-open. Text is UTF-8.
 * - A struct that begins with `size` may gain fields in later releases. Start
 *   from its kvk_..._init() function.
 */
#ifndef KVKEEP_H
#define KVKEEP_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#ifdef __cplusplus
extern "C" {
#endif

#define KVK_API __attribute__((visibility("default")))

/* ---- Versions and limits ------------------------------------------------ */

#define KVK_VERSION "0.2.0"
#define KVK_FORMAT_VERSION 2

/* The release of the library that is loaded. */
KVK_API const char *kvk_version(void);

#define KVK_MAX_NAME 255             /* bytes in a session's, model's or field's name */
#define KVK_MAX_TENSOR_NAME 63       /* bytes in a tensor's name */
#define KVK_MAX_LAYERS 4096          /* layers in a layout */
#define KVK_MAX_TENSORS 16           /* per-token tensors, and state tensors, in a layer */
#define KVK_MAX_LAYOUT_TENSORS 16384 /* of both kinds, in a whole layout */
#define KVK_MAX_ROW_BYTES (8 << 20)  /* one token in one layer, over all its tensors */
#define KVK_MAX_WINDOWS 30           /* different windows among a layout's layers */
#define KVK_MAX_RANK 6               /* dimensions of a state tensor */
#define KVK_MAX_COORDS 8             /* engine coordinates per token */
#define KVK_MAX_MODEL_FIELDS 256     /* of each kind */
#define KVK_MAX_MODEL_VALUE 4096     /* bytes in the value of a model's field */
#define KVK_MAX_METADATA_KEYS 16384  /* in a session */
#define KVK_MAX_METADATA (8 << 20)   /* bytes in all of a session's keys and values */
#define KVK_MAX_SPANS 65536          /* held by a session */
#define KVK_MAX_RANGES 8             /* separate runs of positions in a layer */
#define KVK_MAX_CHECKPOINTS 64       /* in a session */
#define KVK_MAX_MATCH (1 << 20)      /* tokens of a session that others can reuse */
#define KVK_MAX_CANDIDATES 32        /* sessions that one resume passes over */
#define KVK_MAX_THREADS 64           /* of one read */
#define KVK_MAX_STATE_BYTES (INT64_C(1) << 40)
#define KVK_MAX_POSITION (INT64_C(1) << 48)

/* ---- Errors ------------------------------------------------------------- */

/* The numbers are permanent. Later releases may add more. */
typedef enum kvk_status {
    KVK_OK = 0,
    KVK_INVALID = 1,          /* an argument or an input file is wrong in itself */
    KVK_LIMIT = 2,            /* past one of the limits above */
    KVK_NOT_FOUND = 3,        /* no such store, session, layer or file */
    KVK_CONFLICT = 4,         /* the session is not as the caller expected */
    KVK_WRONG_LAYOUT = 5,     /* shapes, dtypes or token ids do not fit the session */
    KVK_WRONG_MODEL = 6,      /* another model computed the session */
    KVK_NOT_HELD = 7,         /* a position is gone, or not yet reached */
    KVK_DAMAGED = 8,          /* stored data failed a check */
    KVK_NOT_A_STORE = 9,      /* the directory holds something else */
    KVK_UNSUPPORTED = 10,     /* a newer format, or a setting that cannot be made safe */
    KVK_READ_ONLY = 11,       /* a change through a handle that only reads */
    KVK_BUSY = 12,            /* somebody else is in the way; try again */
    KVK_NO_SPACE = 13,        /* the disk, a file-size limit or the store's budget is full */
    KVK_NO_MEMORY = 14,       /* out of memory or of address space */
    KVK_IO = 15,              /* any other error from the operating system */
    KVK_UNKNOWN_OUTCOME = 16, /* a sync failed: read the session to see what happened */
    KVK_CANCELLED = 17,       /* a progress callback asked to stop */
    KVK_FORKED = 18,          /* the handle belongs to the parent process */
    KVK_BASE_GONE = 19        /* what kvk_save() was to build on is gone: save everything */
} kvk_status;

/* The message of this thread's latest failure: the place, the cause and the way
 * out. It lasts until the thread's next call that returns a kvk_status. It quotes names
 * as they are, so escape it for a terminal or a page. */
KVK_API const char *kvk_error(void);

/* A status as a word, such as "not_found". */
KVK_API const char *kvk_status_name(kvk_status status);

/* Sets this thread's message and returns `status`, for callbacks and for
 * libraries built on this one. kvk_error() may be among the arguments. */
KVK_API kvk_status kvk_fail(kvk_status status, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* Told how many bytes of a long operation are done. Returning false cancels it
 * with KVK_CANCELLED. It runs on the calling thread, under no writer's lock. */
typedef struct kvk_progress {
    bool (*report)(void *context, uint64_t done, uint64_t total);
    void *context;
} kvk_progress;

/* ---- Dtypes ------------------------------------------------------------- */

/* Bytes come back exactly as they went in, whatever the dtype. */
typedef uint32_t kvk_dtype;
enum {
    KVK_F64 = 1,
    KVK_F32 = 2,
    KVK_F16 = 3,
    KVK_BF16 = 4,
    KVK_F8_E4M3 = 5, /* the "fn" kind: no infinities, largest value 448 */
    KVK_F8_E5M2 = 6,
    KVK_I8 = 7,
    KVK_I16 = 8,
    KVK_I32 = 9,
    KVK_I64 = 10,
    KVK_U8 = 11,
    KVK_U16 = 12,
    KVK_U32 = 13,
    KVK_U64 = 14,
    KVK_Q8_0 = 15, /* ggml's: 32 numbers in 34 bytes */
    KVK_Q4_0 = 16  /* ggml's: 32 numbers in 18 bytes */
};

/* Any other ggml type, by its number (0 to 255). Its elements are bytes. */
#define KVK_OPAQUE(ggml_type) ((kvk_dtype)(256 + (ggml_type)))
#define KVK_IS_OPAQUE(dtype) ((dtype) >= 256 && (dtype) < 512)

/* "f16", "f8_e4m3", "q8_0", "ggml_20" and so on; NULL if there is no such dtype. */
KVK_API const char *kvk_dtype_name(kvk_dtype dtype);

/* The reverse. KVK_INVALID lists the names. */
KVK_API kvk_status kvk_dtype_parse(const char *name, kvk_dtype *dtype);

/* The bytes that `count` elements take. 0 if there is no such dtype, or if
 * `count` is not a whole number of a quantised dtype's groups of 32. */
KVK_API uint64_t kvk_dtype_bytes(kvk_dtype dtype, uint64_t count);

/* Turns `count` stored elements, at any alignment, into doubles. That is exact
 * except for 64-bit integers beyond 2^53. KVK_UNSUPPORTED for opaque dtypes. */
KVK_API kvk_status kvk_decode(kvk_dtype dtype, const void *elements, size_t count, double *numbers);

/* The reverse, rounding to nearest, ties to even. KVK_INVALID names the first
 * number that the dtype cannot hold: one that overflows, a fraction for an
 * integer type, or a NaN or an infinity where there is none. */
KVK_API kvk_status kvk_encode(kvk_dtype dtype, const double *numbers, size_t count, void *elements);

/* Whether `count` elements hold no NaN and no infinity. Of the opaque dtypes, it knows those that
 * llama.cpp can keep a cache in, and takes the others to be finite. */
KVK_API bool kvk_is_finite(kvk_dtype dtype, const void *elements, size_t count);

/* ---- What a session is made of ------------------------------------------ */

#define KVK_UNSET INT64_C(-1)
#define KVK_NO_WINDOW INT64_MAX

typedef struct kvk_range {
    int64_t begin, end;
} kvk_range;

/* A set of positions: ascending ranges that neither touch nor are empty. */
typedef struct kvk_ranges {
    size_t count;
    kvk_range at[KVK_MAX_RANGES];
} kvk_ranges;

typedef struct kvk_field {
    const char *key;
    const char *value;
} kvk_field;

/* What computed a cache. Two models are the same if their names and `fields`
 * agree, in any order; a missing field differs from a present one. `notes` only
 * inform, but for KVK_PROBE_NOTE, and a session keeps those that it was created with. */
typedef struct kvk_model {
    const char *name; /* "" if unknown */
    const kvk_field *fields;
    size_t field_count;
    const kvk_field *notes;
    size_t note_count;
} kvk_model;

/* A list of fields will always miss something. So an engine also computes the cache of a few fixed
 * tokens, and gives a probe of it as this note. Two models that both have one are the same only if
 * they are within the larger of their tolerances. It sees gross changes, however they were made. */
#define KVK_PROBE_NOTE "kvkeep.probe"

typedef struct kvk_probe {
    char text[1104];
} kvk_probe;

/* All the elements of one tensor, in any dtype but an opaque one. */
typedef struct kvk_sample {
    kvk_dtype dtype;
    const void *data;
    size_t count;
} kvk_sample;

/* Condenses tensors, which must always come in the same order, as must their elements. `tolerance`
 * is the distance that the engine's rounding explains: above 0, and up to 1. */
KVK_API kvk_status kvk_probe_make(const kvk_sample *samples, size_t count, double tolerance,
                                  kvk_probe *probe);

/* The relative error of the worst of 16 groups of consecutive tensors, to within about half, and
 * 0.003. Infinite if the texts are not both probes of as many groups. */
KVK_API double kvk_probe_distance(const char *a, const char *b);

/* A tensor that gains one row of heads x head_size elements with each token.
 * Names are made of ASCII letters, digits and '_', and are unique in a layer.
 * K and V are called "keys" and "values". */
typedef struct kvk_tensor {
    const char *name;
    kvk_dtype dtype;
    uint32_t heads;
    uint32_t head_size;
} kvk_tensor;

/* A tensor that is replaced whole, such as a recurrent layer's. It is packed in
 * row-major order. */
typedef struct kvk_state_tensor {
    const char *name;
    kvk_dtype dtype;
    uint32_t rank;
    uint64_t shape[KVK_MAX_RANK];
} kvk_state_tensor;

/* A layer has at least one tensor of either kind. Layers may share arrays. */
typedef struct kvk_layer {
    uint32_t number; /* its number in the model */
    const kvk_tensor *tensors;
    size_t tensor_count;
    const kvk_state_tensor *states;
    size_t state_count;
    bool sliding;   /* it keeps only the newest `window` tokens and the first `sinks` */
    int64_t window; /* both are 0 unless `sliding` */
    int64_t sinks;
} kvk_layer;

/* "Layout order" counts tensors layer by layer: layer 0's K and V, then layer
 * 1's. State tensors are counted the same way, on their own. */
typedef struct kvk_layout {
    const kvk_layer *layers; /* by ascending number */
    size_t layer_count;
    uint32_t coords; /* the engine's own coordinates per token (M-RoPE), or 0 */
} kvk_layout;

#define KVK_DIGEST_BYTES 32

/* Tokens whose ids do not determine their content, such as an image. */
typedef struct kvk_span {
    kvk_range positions;
    uint8_t digest[KVK_DIGEST_BYTES]; /* of the content; pad a shorter one with zeros */
} kvk_span;

/* What the windows of calls and trims have left of a session. */
typedef struct kvk_history {
    kvk_ranges kept;    /* ids, coordinates and layers with no window of their own hold these */
    int64_t digest_end; /* 0 if no id was dropped; KVK_UNSET if unknown */
    uint8_t digest[KVK_DIGEST_BYTES]; /* of all ids and spans before digest_end */
} kvk_history;

/* Takes `count` more ids, those from digest_end on, into a history's digest, so
 * that two histories can be compared at one position. `spans` ascend, and include
 * every span that begins among those ids. digest_end must not be KVK_UNSET. */
KVK_API void kvk_history_extend(kvk_history *history, const int32_t *ids, size_t count,
                                const kvk_span *spans, size_t span_count);

/* The bytes of one token's row, and of a whole state tensor. */
KVK_API uint64_t kvk_row_bytes(const kvk_tensor *tensor);
KVK_API uint64_t kvk_state_bytes(const kvk_state_tensor *tensor);

/* The positions that `layer` holds in a session that has kept `kept` and has
 * reached `position`. `kept` has fewer than KVK_MAX_RANGES ranges. */
KVK_API kvk_ranges kvk_layer_holds(const kvk_layer *layer, const kvk_ranges *kept,
                                   int64_t position);

/* How many positions a set has. */
KVK_API int64_t kvk_ranges_size(const kvk_ranges *ranges);

/* ---- Stores ------------------------------------------------------------- */

typedef struct kvk_store kvk_store;

/* What an acknowledged change survives. A kill loses nothing in any mode. */
typedef enum kvk_durability {
    KVK_DURABLE = 0, /* a power cut */
    KVK_RELAXED = 1, /* a power cut may lose the last commit */
    KVK_NO_SYNC = 2  /* a power cut can destroy the store, with all its sessions */
} kvk_durability;

typedef enum kvk_access {
    KVK_CREATE = 0,  /* read and write; make the store if the directory is missing or empty */
    KVK_WRITE = 1,   /* read and write a store that exists */
    KVK_INSPECT = 2, /* only read: never creates or changes anything */
    /* Only read, from a store that is too damaged to open otherwise. Reading may
     * well crash, so give each session a process of its own. kvk_list() searches the
     * whole file, and may also find the names of deleted sessions. */
    KVK_SALVAGE = 3
} kvk_access;

/* Told about every 100 ms that a call still waits for another writer. `message` names that one.
 * Returning false ends the call with KVK_CANCELLED. It runs on the thread that waits, and must not
 * use the store. */
typedef struct kvk_waiting {
    bool (*report)(void *context, const char *message, int64_t waited_ms);
    void *context;
} kvk_waiting;

typedef struct kvk_open_options {
    size_t size;
    kvk_access access;
    kvk_durability durability;
    uint32_t mode;      /* of a new store's files, whatever the umask; 0600 by default */
    int64_t timeout_ms; /* how long to wait for another writer; KVK_UNSET: for ever */
    bool allow_network; /* safe only if one machine alone ever opens the store */
    kvk_waiting waiting;
} kvk_open_options;

static inline kvk_open_options kvk_open_options_init(void)
{
    kvk_open_options options;
    memset(&options, 0, sizeof options);
    options.size = sizeof options;
    options.mode = 0600;
    options.timeout_ms = KVK_UNSET;
    return options;
}

/* Opens the store in the directory `path`, whose parent must exist. `options`
 * may be NULL. A process may open a store any number of times. The store grows
 * as needed. On failure *store is NULL.
 *
 * Changes fail with KVK_IO once `path` no longer leads to the store.
 *
 * A user who may only read the files can use KVK_INSPECT. LMDB cannot track such
 * a reader, so its snapshots wait for the writer, and keep writers out.
 * Errors: KVK_NOT_FOUND, KVK_NOT_A_STORE, KVK_UNSUPPORTED, KVK_DAMAGED, KVK_IO,
 * KVK_BUSY. */
KVK_API kvk_status kvk_open(const char *path, const kvk_open_options *options, kvk_store **store);

/* Closes a handle that no other thread is using; NULL is allowed. Its snapshots
 * stay valid until they are ended. It commits the counts of the process's resumes, waiting up to a
 * second for a writer, and does not sync. */
KVK_API void kvk_close(kvk_store *store);

/* The store's directory, as an absolute path that lasts as long as the handle. */
KVK_API const char *kvk_store_path(const kvk_store *store);

/* Makes every change so far survive a power cut, for the two faster modes. It first commits the
 * counts of the process's resumes. */
KVK_API kvk_status kvk_sync(kvk_store *store);

/* ---- Changing a session ------------------------------------------------- */

/* One tensor's rows in the caller's memory. Element e of head h in row t is at
 * data + t * token_stride + h * head_stride + e * element_stride, in bytes. A
 * stride of 0 means what it is in a packed [token][head][element] array.
 *
 *   [head][token][element]  token_stride = head bytes, head_stride = tokens * that
 *   transposed V            token_stride = element bytes, element_stride = tokens * that,
 *                           head_stride = head_size * element_stride
 *
 * So a broadcast array, whose stride really is 0, has to be copied first.
 * Quantised dtypes take no element_stride. */
typedef struct kvk_input {
    const void *data;
    ptrdiff_t token_stride, head_stride, element_stride;
    int64_t rows; /* 0: one for each token. Or only the newest `rows` tokens are
                     here, which must include all that the layer will keep. */
} kvk_input;

/* Rows that lie in a pool of pages, as paged attention keeps them, with one block table for all the
 * tensors of a call. Position p is in slot (p - first) % page_tokens of page
 * table[(p - first) / page_tokens]. The `data` of each input or output is its page 0, and its
 * strides apply within a page, with the slot for the row.
 *
 * A call touches only the slots of the positions that it stores or reads, so other entries of the
 * table may be anything, such as -1 before a sliding window. If one that it needs is missing or
 * outside the pool, it fails with KVK_INVALID before it writes anything. */
typedef struct kvk_pages {
    size_t size;
    const int32_t *table;
    size_t table_count;
    int64_t first; /* the position of the first slot of table[0]; 0 by default */
    int64_t page_tokens;
    int64_t pool_pages;
    const ptrdiff_t *page_strides; /* in bytes, for each input or output; 0 is no default here */
} kvk_pages;

static inline kvk_pages kvk_pages_init(const int32_t *page_numbers, size_t count)
{
    kvk_pages pages;
    memset(&pages, 0, sizeof pages);
    pages.size = sizeof pages;
    pages.table = page_numbers;
    pages.table_count = count;
    return pages;
}

typedef enum kvk_part {
    KVK_PART_ROWS = 0,   /* a per-token tensor, packed as [token][head][element] */
    KVK_PART_IDS = 1,    /* an int32_t per token */
    KVK_PART_COORDS = 2, /* layout.coords of them per token */
    KVK_PART_STATE = 3   /* a state tensor; the range counts bytes */
} kvk_part;

/* Supplies an update piece by piece, for data that is not in memory. `fetch`
 * fills `out` with `range` of a part; `index` is the tensor's in layout order,
 * and the range counts from the update's first token. It is asked only for what
 * will be kept, about 128 KiB at a time, perhaps more than once, and under no
 * writer's lock. To fail the update it returns kvk_fail(...). */
typedef struct kvk_source {
    kvk_status (*fetch)(void *context, kvk_part part, size_t index, kvk_range range, void *out);
    void *context;
    bool has_ids; /* then the update takes no window: give `history` instead */
    bool has_state;
} kvk_source;

/* A kept copy of a session's sliding windows and state, which cannot go back by
 * themselves. Rewinds, forks and matches use it. It shares their blocks, and goes
 * when the token before it is evicted or rewound. */
typedef struct kvk_checkpoint {
    int64_t position;
    const char *label; /* "" if it has none */
    /* Only in kvk_update: its windows' rows, by position, and its state. */
    const kvk_source *source;
} kvk_checkpoint;

#define KVK_DEFAULT_CHECKPOINTS 8

/* Told, after the commit, of each session that was dropped to make room, and of
 * the bytes that this freed. */
typedef struct kvk_drops {
    void (*report)(void *context, const char *session, uint64_t bytes);
    void *context;
} kvk_drops;

enum {
    KVK_EXPECT_NEW = 1, /* the session must not exist yet */
    KVK_REPLACE = 2,    /* an existing session, model and all, is deleted first */
    KVK_DRY_RUN = 4,    /* report the counts and change nothing */
    KVK_CHECKPOINT = 8, /* keep one at the new position, where any state must have been taken */
    KVK_PIN = 16,       /* from now on, never drop the session to make room */
    KVK_UNPIN = 32,
    /* New tokens continue a session: KVK_CONFLICT if it is missing, unless this process deleted or
     * renamed it, or the update expects or replaces. */
    KVK_CONTINUE = 64,
    KVK_OWN_ROWS =
        128 /* kvk_save() stores all the given rows, and takes no others in their place */
};

/* One change to one session: rewind, add tokens, evict, set state and
 * metadata, and take a checkpoint, in that order. Every step is optional. */
typedef struct kvk_update {
    size_t size;
    const char *session; /* 1 to KVK_MAX_NAME bytes; never used as a path */
    uint32_t flags;

    /* A layout creates the session if there is none. Each is checked against an
     * existing session's; NULL stands for the session's own. */
    const kvk_layout *layout;
    const kvk_model *model;
    const char *scope; /* keeps tenants apart: prefixes are reused only within one */

    /* KVK_CONFLICT unless the session is so beforehand. A session that does not
     * exist is at position 0 and revision 0. KVK_UNSET expects nothing. Tokens with ids that then
     * land short of where this process left the session, because it was dropped or another process
     * rewound it, are inexact. */
    int64_t expect_position;
    int64_t expect_revision;

    int64_t rewind_to; /* see kvk_rewind(); KVK_UNSET by default */

    int64_t tokens;          /* how many are added to every layer */
    const kvk_input *inputs; /* one for each per-token tensor, in layout order */
    size_t input_count;
    const int32_t *ids;    /* [tokens]; a session has them for all its tokens or none */
    const int32_t *coords; /* [tokens][layout.coords] */
    const kvk_span *spans; /* ascending, apart, and each whole within the new positions */
    size_t span_count;

    /* Keep the newest `window` tokens and, on top of those, the first `sinks`.
     * The window (above 0, or KVK_NO_WINDOW) is for this call alone. Sinks stay
     * with the session until others are given; KVK_UNSET leaves them. */
    int64_t window;
    int64_t sinks;

    /* Every state tensor in layout order, or NULL to leave the state as it is.
     * It was taken at `state_position`; KVK_UNSET is the session's new position. */
    const void *const *state;
    size_t state_count;
    int64_t state_position;

    const kvk_field *metadata; /* keys to set; a NULL value removes its key */
    size_t metadata_count;

    /* The cache differs from what the model computes for its tokens from this
     * position on, after a position shift or a lossy conversion. Or KVK_UNSET. */
    int64_t inexact_from;

    /* Past `max_checkpoints` (2 or more; it stays with the session), those that lie
     * closest together go, unlabelled ones first, but never the earliest or the
     * newest. The two numbers are KVK_UNSET by default. */
    const char *checkpoint_label; /* for KVK_CHECKPOINT; may be NULL */
    int64_t max_checkpoints;
    int64_t drop_checkpoint; /* the position of one to remove */

    /* For copying a session from elsewhere. `source` stands in for inputs, and for
     * ids, coords and state where those are NULL. `history` stands in for a window:
     * only its positions are kept, and its digest covers the ids that it leaves out. */
    const kvk_source *source;
    const kvk_history *history;
    const kvk_checkpoint *checkpoints; /* ascending */
    size_t checkpoint_count;

    kvk_progress progress;
    kvk_drops drops; /* for the store's budget or margin */

    /* The inputs are pools, in which each token is found by the position that it gets. */
    const kvk_pages *pages;
} kvk_update;

static inline kvk_update kvk_update_init(const char *session)
{
    kvk_update update;
    memset(&update, 0, sizeof update);
    update.size = sizeof update;
    update.session = session;
    update.expect_position = update.expect_revision = update.rewind_to = KVK_UNSET;
    update.sinks = update.state_position = update.inexact_from = KVK_UNSET;
    update.max_checkpoints = update.drop_checkpoint = KVK_UNSET;
    update.window = KVK_NO_WINDOW;
    return update;
}

typedef struct kvk_change {
    int64_t seq_len;          /* tokens held by the longest layer */
    int64_t evicted_count;    /* seq_len before (after any rewind) + tokens - seq_len now */
    int64_t dropped_count;    /* kept tokens that a rewind took from the end */
    int64_t position;         /* of the next token */
    int64_t revision;         /* never repeats in a store; stays if nothing changed */
    int64_t dropped_sessions; /* others that went, for the budget or the margin */
    int64_t unsaved_count;    /* of a prompt's last tokens, which kvk_save() had no room for */
    int64_t reserved;
} kvk_change;

/* Applies an update, all or nothing, whatever its size, in under 64 MiB of heap.
 * Its cost is what it adds, evicts and replaces. `change` may be NULL.
 * Errors: KVK_INVALID, KVK_LIMIT, KVK_NOT_FOUND (no session and no layout),
 * KVK_CONFLICT, KVK_WRONG_LAYOUT, KVK_WRONG_MODEL, KVK_NOT_HELD (a rewind, or
 * sinks that are gone), KVK_BUSY, KVK_NO_SPACE, KVK_CANCELLED. */
KVK_API kvk_status kvk_append(kvk_store *store, const kvk_update *update, kvk_change *change);

/* Applies updates to `count` different sessions as one transaction, such as a
 * batched decode step. `changes` is NULL or has room for `count`. The first
 * update's `progress`, `drops` and KVK_DRY_RUN stand for all. */
KVK_API kvk_status kvk_append_many(kvk_store *store, const kvk_update *updates, size_t count,
                                   kvk_change *changes);

/* The simplest update: one key and one value of the same length. The first one
 * creates the session, with a layer 0 of one f64 head. */
KVK_API kvk_status kvk_append_vector(kvk_store *store, const char *session, const double *key,
                                     size_t key_length, const double *value, size_t value_length,
                                     int64_t window, kvk_change *change);

/* Keeps the newest `keep` tokens and the sinks; `sinks` is as in kvk_update. */
KVK_API kvk_status kvk_trim(kvk_store *store, const char *session, int64_t keep, int64_t sinks,
                            kvk_change *change);

/* Drops the tokens from `position` on. Position 0 and a checkpoint always work. Another needs
 * the token before it to be held, every sliding layer to hold its whole window
 * before it, and any state to have been taken there. Otherwise KVK_NOT_HELD names
 * the nearest position below that works. */
KVK_API kvk_status kvk_rewind(kvk_store *store, const char *session, int64_t position,
                              kvk_change *change);

/* Makes the new session `to`, which is `from` as it was at `position`: one that a
 * rewind could reach, or KVK_UNSET for its end. It has the same metadata and
 * earlier checkpoints, but is not pinned. No tensor data is copied, and the two are
 * independent. `drops` may be NULL. KVK_CONFLICT if `to` exists. */
KVK_API kvk_status kvk_fork(kvk_store *store, const char *from, const char *to, int64_t position,
                            const kvk_drops *drops, kvk_change *change);

/* Gives a session another name and a new revision. KVK_CONFLICT if `to` exists. */
KVK_API kvk_status kvk_rename(kvk_store *store, const char *from, const char *to);

/* Deletes all `count` sessions, or none if one is missing. It also deletes
 * damaged ones, and the unnamed sessions that their saves displaced, unless those were pinned or
 * renamed. Their space is reused, and kvk_gc() erases it. */
KVK_API kvk_status kvk_delete(kvk_store *store, const char *const *sessions, size_t count);

/* Deletes every session of a scope, pinned or not, in one transaction, and tells `drops`, which may
 * be NULL, of each. The scope must not be empty. KVK_DAMAGED if a session's scope cannot be read.
 */
KVK_API kvk_status kvk_delete_scope(kvk_store *store, const char *scope, const kvk_drops *drops);

/* ---- Writing in the background ------------------------------------------ */

/* A thread that applies updates in the order in which they were queued, many to a transaction.
 * After a kill or a failure, the store has all of them up to some point, each whole, and none
 * after it. Threads may share a writer. Snapshots see an update only once it is committed. */
typedef struct kvk_writer kvk_writer;

typedef struct kvk_writer_options {
    size_t size;
    uint64_t memory;  /* of the queue, taken at once; 32 MiB by default, and at least 64 KiB */
    int64_t delay_ms; /* how long updates gather for one commit; 50 by default */
    kvk_drops drops;  /* may run on the writer's thread, and must not use the writer */
} kvk_writer_options;

static inline kvk_writer_options kvk_writer_options_init(void)
{
    kvk_writer_options options;
    memset(&options, 0, sizeof options);
    options.size = sizeof options;
    options.memory = 32 << 20;
    options.delay_ms = 50;
    return options;
}

/* The writer has the handle's durability and time-out, and may outlive it. `options` may be NULL.
 * On failure *writer is NULL. */
KVK_API kvk_status kvk_writer_open(kvk_store *store, const kvk_writer_options *options,
                                   kvk_writer **writer);

/* Copies an update into the queue and returns; it waits only while the queue is full. One that is
 * larger than the queue waits for those before it, and is applied on the calling thread.
 *
 * The update needs its `layout`, and takes no source, history, copied checkpoints, callbacks or
 * KVK_DRY_RUN. What is wrong with it in itself is refused at once, and affects nothing else. If an
 * update of any size fails later, the writer stops: it drops all that follow, and every later call
 * returns that error. Close it, and see from the sessions' positions how far it came.
 *
 * With `pages`, the update must say where its tokens begin: by expect_position, rewind_to,
 * KVK_EXPECT_NEW or KVK_REPLACE. The table must also cover what its `window` will evict. */
KVK_API kvk_status kvk_writer_append(kvk_writer *writer, const kvk_update *update);

/* Waits until all that was queued is committed, or returns the error of the update that
 * failed. */
KVK_API kvk_status kvk_writer_flush(kvk_writer *writer);

/* Flushes, and frees the writer whatever the result. No other thread may be using it. NULL is
 * allowed. */
KVK_API kvk_status kvk_writer_close(kvk_writer *writer);

/* ---- Reading ------------------------------------------------------------ */

typedef struct kvk_snapshot kvk_snapshot;

typedef struct kvk_read_options {
    size_t size;
    bool skip_checksums;   /* of tensor data: faster, but damage goes unnoticed */
    uint32_t threads;      /* that copy in a large read, for as long as it lasts; 1 by default */
    kvk_progress progress; /* of each read of rows; it must not use the snapshot */
    /* Copying rows or state that hold a NaN or an infinity fails with KVK_DAMAGED, as an engine
     * wants. State may hold minus infinity. Views are not checked. */
    bool finite_only;
} kvk_read_options;

static inline kvk_read_options kvk_read_options_init(void)
{
    kvk_read_options options;
    memset(&options, 0, sizeof options);
    options.size = sizeof options;
    options.threads = 1;
    return options;
}

/* Pins the latest committed state. It does not wait for writers (but see
 * kvk_open() on users who may only read), and reading writes nothing. `options` may be NULL. On
 * failure *snapshot is NULL. */
KVK_API kvk_status kvk_snapshot_begin(kvk_store *store, const kvk_read_options *options,
                                      kvk_snapshot **snapshot);

/* Frees a snapshot and everything that came from it. NULL is allowed. */
KVK_API void kvk_snapshot_end(kvk_snapshot *snapshot);

/* Waits until a session's revision is no longer `revision`, holding no snapshot
 * meanwhile. A session that does not exist has revision 0. *latest gets the
 * revision, which is still `revision` if `timeout_ms` has passed; KVK_UNSET waits
 * for ever. A change is noticed within about 5 ms. */
KVK_API kvk_status kvk_wait(kvk_store *store, const char *session, int64_t revision,
                            int64_t timeout_ms, int64_t *latest);

/* The next four structs belong to their snapshot, and may gain fields. */

/* What all processes have done with a store. A resume is stored with its process's next change,
 * sync or close, so a kill may lose a few. Those that this process has yet to store are included.
 */
typedef struct kvk_counters {
    uint64_t resumes;
    uint64_t tokens_asked; /* the lengths of their prompts */
    uint64_t tokens_reused;
    uint64_t reasons[8];    /* the resumes, by kvk_reason: all but the first are misses */
    uint64_t evictions;     /* sessions that the budget, the margin or kvk_gc() deleted */
    uint64_t shortenings;   /* times that they took only the end of an unnamed session */
    uint64_t evicted_bytes; /* by both */
    uint64_t damage;        /* resumes and saves that met a damaged session */
    uint64_t bytes_written; /* of records */
} kvk_counters;

typedef struct kvk_usage {
    uint64_t sessions;
    uint64_t live_bytes; /* of all records in use */
    uint64_t file_bytes;
    uint32_t format_version;
    uint64_t budget;     /* 0 if there is none */
    uint64_t disk_bytes; /* what the file takes of its disk, which is less if it has holes */
    uint64_t margin;     /* of the disk, that the store leaves free */
    const kvk_counters *counters;
} kvk_usage;

/* Another process that has the store open. */
typedef struct kvk_process {
    int64_t pid;     /* as this process sees it; 0 if it is in an unseen PID namespace */
    int64_t own_pid; /* as it sees it itself */
    bool writing;
    bool unregistered;       /* it may only read, so its snapshots keep writers out */
    uint64_t snapshots;      /* 0 also if this process is unregistered, and cannot tell */
    uint64_t commits_behind; /* of its oldest snapshot, which keeps their space from reuse */
} kvk_process;

typedef struct kvk_session {
    const char *name;
    kvk_model model; /* fields and notes are sorted by key */
    kvk_layout layout;
    size_t tensor_count; /* over all layers */
    size_t state_count;
    int64_t seq_len;
    int64_t position;
    int64_t revision;
    int64_t epoch; /* while this stays the same, a position that is still held has the same bytes */
    int64_t sinks;
    int64_t inexact_from;    /* where it stopped being exact, or KVK_UNSET */
    int64_t state_position;  /* where its state was taken; 0 if it has none */
    int64_t resume_position; /* where an engine can go on: `position`, unless the state is older */
    kvk_history history;
    bool has_ids;
    uint64_t bytes;     /* of the rows, ids, coordinates, state and metadata that it holds */
    int64_t created_ms; /* since 1970, UTC */
    int64_t changed_ms;
    int64_t used_ms; /* when it was last changed or resumed */
    const char *scope;
    bool pinned;
    bool unnamed; /* kvk_save() made up its name */
    size_t checkpoint_count;
    size_t max_checkpoints;
} kvk_session;

KVK_API kvk_status kvk_store_usage(kvk_snapshot *snapshot, const kvk_usage **usage);

/* The other processes that have the store open now, by ascending own_pid. */
KVK_API kvk_status kvk_list_processes(kvk_snapshot *snapshot, const kvk_process *const **processes,
                                      size_t *count);

/* The names of all sessions, in byte order. */
KVK_API kvk_status kvk_list(kvk_snapshot *snapshot, const char *const **names, size_t *count);

/* The same for one scope, which must not be empty. It reads every session's description. */
KVK_API kvk_status kvk_list_scope(kvk_snapshot *snapshot, const char *scope,
                                  const char *const **names, size_t *count);

/* Describes a session. The functions below take this pointer, not a copy of the
 * struct. Errors: KVK_NOT_FOUND, KVK_DAMAGED. */
KVK_API kvk_status kvk_find(kvk_snapshot *snapshot, const char *name, const kvk_session **session);

/* Describes a session as a rewind to `position` would leave it, and changes
 * nothing. Reading the result gives the windows and the state at that position. */
KVK_API kvk_status kvk_find_at(const kvk_session *session, int64_t position,
                               const kvk_session **earlier);

/* The checkpoints, ascending. */
KVK_API kvk_status kvk_read_checkpoints(const kvk_session *session,
                                        const kvk_checkpoint **checkpoints, size_t *count);

/* How many of a session's `bytes` are in blocks that other sessions use too. */
KVK_API kvk_status kvk_shared_bytes(const kvk_session *session, uint64_t *bytes);

/* Checks, as an append does, that a session has this model and this layout. Do
 * it before a cache goes into an engine. Either may be NULL. */
KVK_API kvk_status kvk_check(const kvk_session *session, const kvk_model *model,
                             const kvk_layout *layout);

/* The positions that the layer with this number holds. */
KVK_API kvk_status kvk_held(const kvk_session *session, uint32_t layer, kvk_ranges *held);

/* Where one tensor's rows go. The strides are as in kvk_input, for elements of the output's dtype.
 *
 * Any dtype but an opaque one (KVK_UNSUPPORTED) can be read as another. Each number is rounded
 * once, to nearest, ties to even. NaN stays NaN, and what overflows becomes an infinity. */
typedef struct kvk_output {
    void *data; /* NULL leaves this tensor out */
    ptrdiff_t token_stride, head_stride, element_stride;
    int64_t rows;    /* if not 0, the room there is: more is refused with KVK_INVALID */
    kvk_dtype dtype; /* 0: as stored; or KVK_F64, KVK_F32, KVK_F16 or KVK_BF16 */
} kvk_output;

/* Copies `range` of every layer, into one output for each per-token tensor in
 * layout order. Each layer that is read must hold all of it. A NULL range copies
 * what each layer holds, in order and with no gap after the sinks.
 * Errors: KVK_NOT_HELD; KVK_DAMAGED, which names the layer and the positions. */
KVK_API kvk_status kvk_read(const kvk_session *session, const kvk_range *range,
                            const kvk_output *outputs, size_t output_count);

/* The same for one layer, with one output for each of its tensors. */
KVK_API kvk_status kvk_read_layer(const kvk_session *session, uint32_t layer,
                                  const kvk_range *range, const kvk_output *outputs,
                                  size_t output_count);

/* Told the number of each layer whose outputs are complete and checked. Returning false cancels the
 * read. It runs on the calling thread, and must not use the snapshot. */
typedef struct kvk_arrivals {
    bool (*report)(void *context, uint32_t layer);
    void *context;
} kvk_arrivals;

/* kvk_read(), layer by layer, so that an engine can start on the first while the rest loads. The
 * snapshot's `threads` go on copying while `arrivals` runs. Layers with no output are not reported.
 * After a failure, the layers that were reported are sound. */
KVK_API kvk_status kvk_read_in_order(const kvk_session *session, const kvk_range *range,
                                     const kvk_output *outputs, size_t output_count,
                                     const kvk_arrivals *arrivals);

/* kvk_read_in_order() into pools of pages; `arrivals` may be NULL. Each position goes to its own
 * slot, so a NULL range keeps the gap after the sinks. The outputs' `rows` do not apply. */
KVK_API kvk_status kvk_read_pages(const kvk_session *session, const kvk_range *range,
                                  const kvk_output *outputs, size_t output_count,
                                  const kvk_pages *pages, const kvk_arrivals *arrivals);

#define KVK_VIEW_ALIGNMENT 8

/* Rows inside the memory map, valid until their snapshot ends. */
typedef struct kvk_view {
    const void *data; /* packed as [token][head][element] */
    kvk_range positions;
} kvk_view;

/* Points at the stored run of rows that holds `position`, in tensor number
 * `tensor` of a layer, from that position on. Call it again at positions.end for
 * the next run. `data` is aligned for its dtype, and to KVK_VIEW_ALIGNMENT if the
 * row size is a multiple of that. For this, a run of less than half a page may
 * be copied. */
KVK_API kvk_status kvk_view_rows(const kvk_session *session, uint32_t layer, size_t tensor,
                                 int64_t position, kvk_view *view);

/* Copies the token ids, or the coordinates, of `range`. A NULL range is all of
 * history.kept. KVK_NOT_FOUND if the session has none. */
KVK_API kvk_status kvk_read_ids(const kvk_session *session, const kvk_range *range, int32_t *ids);
KVK_API kvk_status kvk_read_coords(const kvk_session *session, const kvk_range *range,
                                   int32_t *coords);

/* Copies a range of bytes, or with NULL all, of state tensor `index` in layout
 * order. KVK_NOT_FOUND if the session has no state yet. */
KVK_API kvk_status kvk_read_state(const kvk_session *session, size_t index, const kvk_range *bytes,
                                  void *out);

/* The spans that have a kept token, ascending. */
KVK_API kvk_status kvk_read_spans(const kvk_session *session, const kvk_span **spans,
                                  size_t *count);

/* The metadata, sorted by key. */
KVK_API kvk_status kvk_read_metadata(const kvk_session *session, const kvk_field **fields,
                                     size_t *count);

/* Copies a session, as a new one called `name`, into any store. Everything is
 * checked on the way, and only its revision, epoch and dates are new. `progress` may
 * be NULL. KVK_CONFLICT if the name is taken. A budget never drops the original to make room:
 * KVK_NO_SPACE if both do not fit. */
KVK_API kvk_status kvk_copy(const kvk_session *session, kvk_store *to, const char *name,
                            const kvk_progress *progress);

typedef struct kvk_convert_options {
    size_t size;
    kvk_dtype dtype;    /* a floating-point one, KVK_Q8_0 or KVK_Q4_0 */
    const char *tensor; /* the per-token tensor to convert; NULL: "keys" and "values" */
    bool dry_run;       /* only measure; `to` and `name` may then be NULL */
    kvk_progress progress;
    kvk_drops drops;
} kvk_convert_options;

static inline kvk_convert_options kvk_convert_options_init(kvk_dtype dtype)
{
    kvk_convert_options options;
    memset(&options, 0, sizeof options);
    options.size = sizeof options;
    options.dtype = dtype;
    return options;
}

/* What a conversion did to the finite numbers that one tensor holds. */
typedef struct kvk_tensor_error {
    uint32_t layer;
    const kvk_tensor *tensor; /* the original's */
    double max_error, rms_error;
    double relative_error; /* rms_error over the RMS of the numbers */
} kvk_tensor_error;

/* It belongs to the original's snapshot, and may gain fields. */
typedef struct kvk_conversion {
    uint64_t bytes_before, bytes_after; /* as kvk_session counts them */
    const kvk_tensor_error *errors;     /* for each tensor that changed, in layout order */
    size_t error_count;
} kvk_conversion;

/* As kvk_copy(), with rows in another dtype; state keeps its own. The copy is not pinned, and is
 * inexact from position 0, so no other prompt reuses it. Its model stays the original's, since that
 * is what computed it. `conversion` may be NULL.
 * Errors: KVK_INVALID (nothing would change, or a number that kvk_encode() refuses, whose place is
 * named), KVK_WRONG_LAYOUT (a head that is no whole number of groups), KVK_UNSUPPORTED (opaque
 * rows, or integers that come with other tensors), and those of kvk_copy(). */
KVK_API kvk_status kvk_convert(const kvk_session *session, kvk_store *to, const char *name,
                               const kvk_convert_options *options,
                               const kvk_conversion **conversion);

/* ---- Reusing prefixes --------------------------------------------------- */

/* The tokens that an engine is about to read, or has read. */
typedef struct kvk_prompt {
    size_t size;
    const kvk_model *model;   /* one with no name is reused only through `session` */
    const kvk_layout *layout; /* NULL accepts any, and cannot be saved */
    const char *scope;        /* NULL is "" */
    const char *session;      /* the conversation's name, or NULL */
    const int32_t *ids;       /* all of them, from position 0 */
    int64_t count;
    const kvk_span *spans; /* ascending and apart */
    size_t span_count;

    /* The name of a session in the empty scope, such as a shared document's, or NULL. A prompt of
     * any scope may reuse its exact prefix. A save then shares those blocks, windows, state and
     * checkpoints with a session of the prompt's own scope, and never changes or evicts the public
     * one. Reusing it counts as a use of it. A session of another scope counts as missing, which
     * is no error. Give kvk_save() the name that the resume had. */
    const char *public_session;
} kvk_prompt;

static inline kvk_prompt kvk_prompt_init(const kvk_model *model, const int32_t *ids, int64_t count)
{
    kvk_prompt prompt;
    memset(&prompt, 0, sizeof prompt);
    prompt.size = sizeof prompt;
    prompt.model = model;
    prompt.ids = ids;
    prompt.count = count;
    return prompt;
}

/* What an engine's cache is built on: a plain value that outlives its snapshot.
 * All zeros is nothing. */
typedef struct kvk_base {
    int64_t position;
    char session[KVK_MAX_NAME + 1];
    uint64_t opaque[4];
} kvk_base;

/* Why no more was reused. */
typedef enum kvk_reason {
    KVK_ALL_REUSED = 0,     /* all that may be */
    KVK_NEW_TOKENS = 1,     /* the next token has not been stored after these */
    KVK_OTHER_MODEL = 2,    /* what is stored has another model, layout or scope */
    KVK_CANNOT_GO_BACK = 3, /* more agrees, but windows or state were not kept there */
    KVK_EVICTED = 4,        /* the named session has evicted what would be needed */
    KVK_UNSOUND = 5         /* more is stored, but damaged or not finite: saving heals it */
} kvk_reason;

/* It belongs to its snapshot, and may gain fields. */
typedef struct kvk_reuse {
    int64_t tokens;
    const kvk_session *session; /* as from kvk_find_at(), ready to be read; NULL if no tokens */
    kvk_reason reason;
    const char *why; /* the reason, as a sentence with its details */
    kvk_base base;
    int64_t agreed; /* with KVK_CANNOT_GO_BACK, how many tokens agree, and so where a checkpoint
                     * would help; otherwise `tokens`. It counts only what the scope may reuse. */
} kvk_reuse;

/* Finds the longest reusable prefix of a prompt, exact to the token, through an
 * index. That is a position of any session of the same model and scope that is
 * exact, has its whole front, and can be rewound to; it never lies inside a span.
 * The prompt's own session may also have evicted tokens or be inexact, as long as
 * its whole history agrees. Its public session is taken if that gives more than its
 * own scope does. Finding nothing is no error.
 *
 * It checks the rows, unless the snapshot skips checksums, and passes over a damaged session for
 * the next best. */
KVK_API kvk_status kvk_match(kvk_snapshot *snapshot, const kvk_prompt *prompt,
                             const kvk_reuse **reuse);

/* Begins a snapshot and matches in it, but leaves the prompt's last token for the
 * engine to compute. It writes nothing: its use of the session travels with
 * a later commit. Read (*reuse)->session, keep (*reuse)->base even if its
 * position is 0, and end the snapshot. `options` may be NULL. On failure *snapshot is NULL. */
KVK_API kvk_status kvk_resume(kvk_store *store, const kvk_prompt *prompt,
                              const kvk_read_options *options, kvk_snapshot **snapshot,
                              const kvk_reuse **reuse);

/* Reads a candidate, which is as from kvk_find_at(), into an engine. To have the next best tried
 * instead, it returns one of these, and its message may become kvk_reuse's `why`:
 *
 *   KVK_DAMAGED      a read failed so           the reason is KVK_UNSOUND
 *   KVK_WRONG_MODEL  another model computed it  KVK_OTHER_MODEL
 *   KVK_UNSUPPORTED  the engine cannot take it  KVK_OTHER_MODEL
 *   KVK_NOT_HELD     it lacks what is needed    KVK_EVICTED
 *
 * After the first two, saves on the resulting base store their own rows, and share no others. */
typedef struct kvk_loader {
    kvk_status (*load)(void *context, const kvk_session *candidate);
    void *context;
} kvk_loader;

/* kvk_resume() in a snapshot that has begun. The loader's reads take the place of its check, so the
 * rows are read only once. If (*reuse)->session is set, the loader's last call was for that, and
 * succeeded. With no loader it checks the rows itself. */
KVK_API kvk_status kvk_restore(kvk_snapshot *snapshot, const kvk_prompt *prompt,
                               const kvk_loader *loader, const kvk_reuse **reuse);

/* Stores a prompt's tokens from base->position on, atomically, and moves *base to
 * the result. `update` has their number and rows, and anything else that
 * kvk_append() takes, except what the prompt says (name, model, layout, scope, ids
 * and spans), a rewind, a history or a source of ids. Tokens that the store
 * has gained meanwhile are checked and shared, not stored again. Damaged ones are stored anew,
 * and the sessions that have them are no longer offered to others; if unnamed and not pinned,
 * they are deleted.
 *
 * With a name, that session becomes the prompt and keeps its metadata. If it held
 * other tokens, they live on in an unnamed session, unless KVK_REPLACE is set;
 * that also lets it change its model or layout. With no name, the result is an
 * unnamed session, with no metadata but this request's. A pinned session does not grow by it.
 *
 * With no name, the budget may leave room for only a prefix. *base then ends there, and
 * change->unsaved_count is the rest. That needs rows for all the tokens, and no state, window or
 * pin; and with `pages`, no sliding layer.
 *
 * KVK_INVALID if the prompt does not begin with the base's tokens.
 * KVK_BASE_GONE: the base was deleted, rewound or found damaged. Call it again with a zeroed base
 * and all the tokens. If the base was inexact, so is that save, while the store stays open. */
KVK_API kvk_status kvk_save(kvk_store *store, const kvk_prompt *prompt, kvk_base *base,
                            const kvk_update *update, kvk_change *change);

/* ---- Space -------------------------------------------------------------- */

/* Limits the store's live bytes, for every process, and its files to 1.15 times that and 2 MiB; 0
 * lifts the limit. A change that would pass it evicts what is least likely to be asked for again:
 * the ends of unnamed sessions, and whole sessions. Pinned sessions and those being written stay.
 * If that is not enough, or a snapshot keeps the space in use, the change fails with KVK_NO_SPACE.
 */
KVK_API kvk_status kvk_set_budget(kvk_store *store, uint64_t bytes);

/* Sets how much of its disk the store leaves free, for every process. KVK_UNSET is the default: 5%
 * of the disk, and at most 1 GiB. To keep it, a change drops unnamed sessions that are not pinned.
 * If that is not enough, it fails with KVK_NO_SPACE. */
KVK_API kvk_status kvk_set_margin(kvk_store *store, int64_t bytes);

typedef struct kvk_gc_options {
    size_t size;
    int64_t max_bytes;     /* of live data; KVK_UNSET: the budget, if there is one */
    int64_t older_than_ms; /* also drop all that have been unused so long; or KVK_UNSET */
    bool dry_run;
    kvk_drops drops;
} kvk_gc_options;

static inline kvk_gc_options kvk_gc_options_init(void)
{
    kvk_gc_options options;
    memset(&options, 0, sizeof options);
    options.size = sizeof options;
    options.max_bytes = options.older_than_ms = KVK_UNSET;
    return options;
}

/* Evicts as a budget does, in short transactions. It then erases all that was ever deleted from the
 * store's files, and gives the space back to the disk, while others go on working. A dry run is one
 * transaction. *live_bytes, unless NULL, gets what is left, which pinned sessions can keep
 * above max_bytes. `options` may be NULL.
 * KVK_BUSY: a snapshot still holds deleted data. All else is done, and *live_bytes is set. */
KVK_API kvk_status kvk_gc(kvk_store *store, const kvk_gc_options *options, uint64_t *live_bytes);

/* Writes the store at `path` anew, with its sessions repacked for reading, and nothing that was
 * deleted. It needs room for a copy of the live data, and is safe
 * against a kill or a power cut. KVK_BUSY if any handle has the store open.
 * `options` and `progress` may be NULL. */
KVK_API kvk_status kvk_compact(const char *path, const kvk_open_options *options,
                               const kvk_progress *progress);

/* Writes one committed state, checked and compacted, as a new store in the missing
 * or empty directory `path`, while others go on working. It appears whole or not
 * at all, with the original's mode. `progress` may be NULL. */
KVK_API kvk_status kvk_backup(kvk_store *store, const char *path, const kvk_progress *progress);

/* ---- Verifying and repairing -------------------------------------------- */

typedef struct kvk_verify_options {
    size_t size;
    const char *const *sessions; /* NULL: all, the store's bookkeeping and LMDB's pages */
    size_t session_count;
    /* Told of each problem. `session` is NULL for one that belongs to none. */
    void (*problem)(void *context, const char *session, const char *message);
    void *context;
    kvk_progress progress;
} kvk_verify_options;

static inline kvk_verify_options kvk_verify_options_init(void)
{
    kvk_verify_options options;
    memset(&options, 0, sizeof options);
    options.size = sizeof options;
    return options;
}

/* Checks every checksum and every invariant, in one snapshot. KVK_DAMAGED if it
 * found problems; KVK_NOT_FOUND if a named session is missing. `options` may be
 * NULL. */
KVK_API kvk_status kvk_verify(kvk_store *store, const kvk_verify_options *options);

/* Rewinds each session that uses a damaged record to its newest sound position,
 * removes damaged metadata, deletes a session whose name, header or layout is
 * unreadable, and puts the store's bookkeeping right. Sound sessions keep their
 * revision. `problem` is told, after each change, what was lost.
 *
 * If LMDB's own pages are damaged, writing could spread that: it then changes
 * nothing and returns KVK_DAMAGED. Use KVK_SALVAGE and kvk_copy() instead. */
KVK_API kvk_status kvk_repair(kvk_store *store, const kvk_verify_options *options);

#ifdef __cplusplus
}
#endif

#endif

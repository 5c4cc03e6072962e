/* A session as the remote sees it: a description, and streams that are cut into pieces. Each piece
 * is an object. docs/internals/remote-format.md has the format. */
#ifndef KVR_REMOTE_MANIFEST_MANIFEST_H
#define KVR_REMOTE_MANIFEST_MANIFEST_H

#include "base/arena.h"
#include "kvkeep_remote.h"
#include "remote/manifest/hash.h"

#define KVR_MAX_OBJECT KVK_MAX_ROW_BYTES
#define KVR_SPAN_BYTES (2 * 8 + KVK_DIGEST_BYTES)

/* The name of a session that was pushed by prefix: this, and as many hexadecimal digits. */
#define KVR_PREFIX_NAME "prefix:"
#define KVR_PREFIX_DIGITS 24

bool kvr_is_prefix_name(const char *session);

/* Up to KVR_ROWS, a kind is also the index of its stream. */
typedef enum kvr_kind {
    KVR_METADATA,
    KVR_SPANS,
    KVR_IDS,
    KVR_COORDS,
    KVR_ROWS,
    KVR_STATE
} kvr_kind;

/* An object has the rows of one column after another. Only KVR_ROWS has several, and layers. */
typedef struct kvr_column {
    const kvk_layer *layer;
    size_t tensor;        /* in its layer */
    size_t offset, bytes; /* within one unit */
    struct kvr_stream *stream;
} kvr_column;

/* How a piece compares with the part of it that the local session holds. */
typedef enum kvr_likeness {
    KVR_UNCOMPARED,
    KVR_SAME,
    KVR_DIFFERENT
} kvr_likeness;

typedef struct kvr_piece {
    kvk_range range;
    kvr_hash hash;
    struct kvr_stream *stream;
    kvr_likeness likeness;
    size_t download; /* 1 + its place among a pull's downloads, or 0 */
} kvr_piece;

/* Ids, coordinates and rows count positions. The other kinds count bytes. */
typedef struct kvr_stream {
    kvr_kind kind;
    size_t unit;   /* the bytes of one position, or 1 */
    int64_t chunk; /* the units of a whole piece */
    kvr_column *columns;
    size_t column_count;
    size_t view;      /* of a state */
    int64_t taken_at; /* likewise */
    kvk_range *held;  /* by any view; ascending and apart */
    size_t held_count;
    kvr_piece *pieces; /* ascending; they cover what is held, and perhaps more */
    size_t piece_count;
    const struct kvr_stream *local; /* of a remote one: its counterpart, or NULL */
    bool keyed;                     /* its new objects are named by a hash with this key */
    kvr_hash key;
} kvr_stream;

/* View 0 is the session itself, and view 1 + i is checkpoint i. A zeroed manifest can be freed. */
typedef struct kvr_manifest {
    kvk_session head; /* without what is a store's own, such as its revision */
    const kvk_checkpoint *checkpoints;
    kvr_hash lineage; /* random, and the same for as long as pushes only add to the session */
    bool keyed;       /* it was pushed by prefix, and its lineage is the key of its hashes */
    kvr_stream *streams;
    size_t stream_count;
    size_t first_state;     /* the stream of view 0's state; the other views' follow */
    kvr_column **tensors;   /* in layout order */
    int64_t *state_offsets; /* likewise, and then their end */
    arena memory;
} kvr_manifest;

/* Makes the streams, still without pieces, from the head and the checkpoints. */
kvk_status kvr_streams_make(kvr_manifest *manifest, size_t metadata_bytes, size_t span_bytes);

/* What one view holds of a stream of positions. */
kvk_ranges kvr_view_holds(const kvr_manifest *manifest, const kvr_stream *stream, size_t view);

/* The first part of `within` that a stream holds; empty if there is none. */
kvk_range kvr_first_held(const kvr_stream *stream, kvk_range within);
bool kvr_holds_all(const kvr_stream *stream, kvk_range range);

/* The index of the first piece that ends after `position`, or piece_count. */
size_t kvr_piece_after(const kvr_stream *stream, int64_t position);

/* The name of a new object of the stream's. */
kvk_status kvr_object_name(const kvr_stream *stream, const void *data, size_t size, kvr_hash *name);

/* Whether the piece has this content, or content with this SHA-256. */
kvk_status kvr_piece_is(const kvr_piece *piece, const void *data, bool *same);
kvk_status kvr_piece_has_hash(const kvr_piece *piece, kvr_hash plain, bool *same);

/* Every piece of every stream. */
kvk_status kvr_all_pieces(kvr_manifest *manifest, kvr_piece ***pieces, size_t *count);

static inline size_t size_of(const kvr_piece *piece)
{
    return (size_t)range_size(piece->range) * piece->stream->unit;
}

/* Where the row at `position` is in a piece's object. */
static inline size_t offset_in(const kvr_piece *piece, const kvr_column *column, int64_t position)
{
    return (size_t)range_size(piece->range) * column->offset +
           (size_t)(position - piece->range.begin) * column->bytes;
}

static inline size_t blob_size(const kvr_stream *stream)
{
    return stream->held_count > 0 ? (size_t)stream->held[0].end : 0;
}

/* NULL if memory runs out. */
json_t *kvr_layout_json(const kvk_layout *layout);

/* The caller frees *text. */
kvk_status kvr_manifest_write(const kvr_manifest *manifest, char **text, size_t *size);

/* KVK_DAMAGED and KVK_UNSUPPORTED give the cause alone. Free it after a failure too. */
kvk_status kvr_manifest_read(const char *text, size_t size, kvr_manifest *read);
void kvr_manifest_free(kvr_manifest *freed);

#endif

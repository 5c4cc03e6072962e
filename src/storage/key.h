/* The tables, and every key in them. Numbers in keys are big-endian, so that they sort. */
#ifndef KVK_STORAGE_KEY_H
#define KVK_STORAGE_KEY_H

#include "core/bytes.h"
#include "core/hash.h"

#include <assert.h>

typedef enum table {
    TABLE_HEADS,    /* what every append rewrites; it stays small, so a step touches few pages */
    TABLE_INDEX,    /* what changes seldom */
    TABLE_DATA,     /* rows */
    TABLE_PREFIXES, /* the prefix index */
    TABLE_COUNT
} table;

/* The first byte of a key outside TABLE_DATA. */
enum {
    KIND_HEADER = 'h',
    KIND_BLOCK = 'b',
    KIND_CHECKPOINTS = 'c',
    KIND_LINK = 'd',
    KIND_ENTRY = 'e',
    KIND_STAGE = 'g',
    KIND_SHAPE = 'l',
    KIND_METADATA = 'm',
    KIND_NAME = 'n',
    KIND_OWNER = 'o',
    KIND_SPAN = 'p',
    KIND_RETURNS = 'r',
    KIND_USE = 'u',
    KIND_EDGE = 'x',
    KIND_NODE = 'y'
};

#define KEY_CAPACITY (KVK_MAX_NAME + 17)

typedef struct key {
    table table;
    size_t size;
    uint8_t bytes[KEY_CAPACITY];
} key;

static inline void key_add_number(key *to, uint64_t number, size_t size)
{
    assert(to->size + size <= KEY_CAPACITY);
    while (size-- > 0)
        to->bytes[to->size++] = (uint8_t)(number >> (8 * size));
}

static inline void key_add_text(key *to, const char *text)
{
    size_t size = strlen(text);
    if (size > KVK_MAX_NAME)
        size = KVK_MAX_NAME;
    memcpy(to->bytes + to->size, text, size);
    to->size += size;
}

/* The number in the 8 bytes at `offset`. */
static inline uint64_t key_number(const key *name, size_t offset)
{
    uint64_t number = 0;
    for (size_t i = offset; i < offset + 8 && i < name->size; i++)
        number = number << 8U | name->bytes[i];
    return number;
}

/* The hash that binds a record's checksum to its key. */
static inline uint64_t key_hash(const key *name)
{
    return hash_bytes(name->bytes, name->size);
}

static inline bool keys_equal(const key *a, const key *b)
{
    return a->table == b->table && a->size == b->size && memcmp(a->bytes, b->bytes, a->size) == 0;
}

static inline key key_empty(table in)
{
    key name;
    name.table = in;
    name.size = 0;
    return name;
}

static inline key key_kind(uint8_t kind)
{
    bool prefixes = kind == KIND_EDGE || kind == KIND_NODE;
    key name = key_empty(prefixes ? TABLE_PREFIXES : TABLE_INDEX);
    name.table = kind == KIND_HEADER ? TABLE_HEADS : name.table;
    key_add_number(&name, kind, 1);
    return name;
}

#define KEY_ID_END 9

/* The key, or the prefix of the keys, of one kind for a session, block or stage. */
static inline key key_id(uint8_t kind, uint64_t id)
{
    key name = key_kind(kind);
    key_add_number(&name, id, 8);
    return name;
}

static inline key key_store(void)
{
    key name = key_empty(TABLE_HEADS);
    key_add_text(&name, "store");
    return name;
}

static inline key key_name(const char *name)
{
    key built = key_kind(KIND_NAME);
    key_add_text(&built, name);
    return built;
}

/* With KIND_HEADER a lane's open record; with KIND_ENTRY the prefix of its entries. */
static inline key key_lane(uint8_t kind, uint64_t owner, uint8_t lane_number)
{
    key name = key_id(kind, owner);
    key_add_number(&name, lane_number, 1);
    return name;
}

/* Ranges are filed under their last member, so that one seek finds the one that holds a row. */
static inline key key_entry(uint64_t owner, uint8_t lane_number, int64_t last)
{
    key name = key_lane(KIND_ENTRY, owner, lane_number);
    key_add_number(&name, (uint64_t)last, 8);
    return name;
}

static inline key key_span(uint64_t owner, int64_t last)
{
    key name = key_id(KIND_SPAN, owner);
    key_add_number(&name, (uint64_t)last, 8);
    return name;
}

static inline key key_link(uint64_t session, uint64_t other)
{
    key name = key_id(KIND_LINK, session);
    key_add_number(&name, other, 8);
    return name;
}

static inline key key_metadata(uint64_t owner, const char *name)
{
    key built = key_id(KIND_METADATA, owner);
    key_add_text(&built, name);
    return built;
}

/* How many of a block's entries end at a row. The furthest end comes first. */
static inline key key_block_end(uint64_t block, int64_t end)
{
    key name = key_id(KIND_BLOCK, block);
    key_add_number(&name, (uint64_t)(INT64_MAX - end), 8);
    return name;
}

static inline key key_block_data(uint64_t block)
{
    key name = key_empty(TABLE_DATA);
    key_add_number(&name, block, 8);
    return name;
}

#define KEY_BLOCK_END 8
#define KEY_GROUP_END 10
#define KEY_RECORD_END 18

static inline key key_record(uint64_t block, uint16_t group_number, int64_t last_row)
{
    key name = key_block_data(block);
    key_add_number(&name, group_number, 2);
    key_add_number(&name, (uint64_t)last_row, 8);
    return name;
}

static inline uint16_t key_record_group(const key *name)
{
    return (uint16_t)(name->bytes[KEY_BLOCK_END] << 8U | name->bytes[KEY_BLOCK_END + 1]);
}

#endif

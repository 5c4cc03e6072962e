/* Keys and values inside a transaction. A value that was read points into LMDB's memory, and
 * lasts until its table is next written to. An absent one has no data. */
#ifndef KVK_STORAGE_ENV_TABLE_H
#define KVK_STORAGE_ENV_TABLE_H

#include "storage/env/txn.h"

kvk_status table_get(txn *in, const key *name, slice *value);

/* Makes room for a value, which the caller fills before the next write. */
kvk_status table_reserve(txn *in, const key *name, size_t size, uint8_t **value);

/* An absent key is no error. */
kvk_status table_delete(txn *in, const key *name);

/* A walk over the keys that share a prefix. It holds no place in LMDB, so the table may change
 * between its steps. */
typedef struct scan {
    key key;
    size_t prefix;
    slice value; /* absent when the walk is over */
} scan;

/* Goes to the first key, at or after `from`, that shares its first `prefix` bytes. */
kvk_status scan_seek(txn *in, scan *at, const key *from, size_t prefix);
kvk_status scan_next(txn *in, scan *at);

/* Goes to the last key before `below`, if that shares its first `prefix` bytes. */
kvk_status scan_before(txn *in, scan *at, const key *below, size_t prefix);

static inline kvk_status scan_begin(txn *in, scan *at, const key *prefix)
{
    return scan_seek(in, at, prefix, prefix->size);
}

/* Deletes the record that a walk has just come to, without asking the disk for it first. */
kvk_status scan_delete(txn *in, const scan *at);

kvk_status table_delete_prefix(txn *in, const key *prefix);

/* A sealed value ends in a checksum of the rest and of its key. */
#define SEAL_BYTES sizeof(uint64_t)

kvk_status table_put_sealed(txn *in, const key *name, const void *bytes, size_t size);

/* Checks the seal of a present value of at most `limit` bytes, and takes it off. */
bool unseal(const key *name, slice *value, size_t limit);

/* The same for a value that is a struct of exactly `size` bytes, which it copies. */
bool unseal_into(const key *name, slice value, void *out, size_t size);

/* Whether the records on either side of an absent key are sealed as they should be. If not, one
 * of them may have had this key before it was damaged. */
kvk_status table_check_neighbours(txn *in, const key *absent, bool *sound);

/* The checksum at the end of a value that has been unsealed. */
static inline uint64_t seal_of(slice unsealed)
{
    return load_u64(unsealed.data + unsealed.size);
}

/* The seal that these bytes get under this key. */
static inline uint64_t seal_for(const key *name, const void *bytes, size_t size)
{
    return hash_bytes(bytes, size) ^ key_hash(name);
}

#endif

#include "ggml/digest.h"

#include "base/input.h"
#include "ggml/memo.h"

#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

enum {
    BUFFER_BYTES = 256 << 10,
    WORTH_REMEMBERING = 64 * MIB,
    COARSEST_CLOCK_S = 2 /* a change within one tick leaves a file's times as they are */
};

static kvg_hash finish(const XXH3_state_t *state)
{
    XXH128_canonical_t canonical;
    XXH128_canonicalFromHash(&canonical, XXH3_128bits_digest(state));
    kvg_hash hash;
    memcpy(hash.bytes, canonical.digest, sizeof hash.bytes);
    return hash;
}

static kvk_status hash_contents(const kvf_input *input, kvg_hash *hash)
{
    uint8_t *buffer = malloc(BUFFER_BYTES);
    if (!buffer)
        return FAIL_MEMORY();
    XXH3_state_t state = {0};
    XXH3_128bits_reset(&state);
    kvk_status status = KVK_OK;
    for (uint64_t at = 0; at < input->size && status == KVK_OK; at += BUFFER_BYTES) {
        size_t size = (size_t)min64(BUFFER_BYTES, (int64_t)(input->size - at));
        if ((status = kvf_input_read(input, at, buffer, size)) == KVK_OK)
            XXH3_128bits_update(&state, buffer, size);
    }
    free(buffer);
    *hash = finish(&state);
    return status;
}

static kvk_status stamp(const kvf_input *input, kvg_stamp *now)
{
    struct stat status;
    if (fstat(input->fd, &status) != 0)
        return fail_errno("it cannot be examined");
    *now = kvg_stamp_of(&status);
    return KVK_OK;
}

static kvk_status hash_file(const kvk_store *store, const kvf_input *input, kvg_hash *hash)
{
    kvg_stamp before = {0}, after = {0};
    time_t began = time(NULL);
    TRY(stamp(input, &before));
    bool memorable =
        store && input->size > WORTH_REMEMBERING && kvg_stamp_tells(input->fd, &before);
    if (memorable && kvg_memo_recall(store, &before, hash))
        return KVK_OK;
    /* A write through a map sets the times only if its page was clean. */
    memorable = memorable && fsync(input->fd) == 0;
    TRY(hash_contents(input, hash));
    TRY(stamp(input, &after));
    bool steady =
        memcmp(&before, &after, sizeof before) == 0 && before.size == (int64_t)input->size;
    if (memorable && steady && before.changed_s + COARSEST_CLOCK_S < began)
        kvg_memo_keep(store, &before, hash);
    return KVK_OK;
}

kvk_status kvg_digest_files(const kvk_store *store, const char *const *paths, size_t count,
                            kvg_digest *digest)
{
    XXH3_state_t all = {0};
    XXH3_128bits_reset(&all);
    kvg_hash hash = {0};
    for (size_t i = 0; i < count; i++) {
        kvf_input input;
        kvk_status status = kvf_input_open(&input, paths[i]);
        if (status == KVK_OK)
            status = hash_file(store, &input, &hash);
        kvf_input_close(&input);
        if (status != KVK_OK)
            return FAIL(status, "cannot read %s: %s", paths[i], kvk_error());
        XXH3_128bits_update(&all, &hash, sizeof hash);
    }
    /* That of one file is what xxh128sum prints. */
    if (count != 1)
        hash = finish(&all);
    for (size_t i = 0; i < sizeof hash.bytes; i++)
        (void)snprintf(digest->hex + 2 * i, 3, "%02x", hash.bytes[i]);
    return KVK_OK;
}

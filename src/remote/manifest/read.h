/* What the two halves of reading a manifest share. It is untrusted input: they check all that the
 * library computes with, and leave the rest to kvk_append(). */
#ifndef KVR_REMOTE_MANIFEST_READ_H
#define KVR_REMOTE_MANIFEST_READ_H

#include "remote/manifest/manifest.h"

#define EXPECT(condition, what)                                                                    \
    do {                                                                                           \
        if (!(condition))                                                                          \
            return FAIL(KVK_DAMAGED, "it has a wrong %s", (what));                                 \
    } while (0)

#define UNPACKS(json, ...) (json_unpack_ex((json), NULL, JSON_STRICT, __VA_ARGS__) == 0)

static inline bool within(json_int_t number, int64_t low, int64_t high)
{
    return number >= low && number <= high;
}

static inline bool is_list(const json_t *json, size_t longest)
{
    return json_is_array(json) && json_array_size(json) <= longest;
}

/* Moves *text into the arena. */
kvk_status kvr_keep_text(arena *memory, const char **text, size_t longest);

kvk_status kvr_read_model(json_t *json, arena *memory, kvk_model *model);
kvk_status kvr_read_layout(json_t *json, arena *memory, kvk_layout *layout);

#endif

#include "session/reuse/base.h"

#include "base/ranges.h"
#include "storage/index/spans.h"

#include <stdio.h>

#define NEWEST_TOKENS 1024
#define HASH_BITS (~UINT64_C(0xff))

kvk_base base_of(const stored_session *session, const char *name)
{
    kvk_base base = {.position = session->extent.position};
    (void)snprintf(base.session, sizeof base.session, "%s", name);
    base.opaque[BASE_ID] = session->id;
    base.opaque[BASE_EPOCH] = (uint64_t)session->header.epoch;
    if (session->extent.inexact_from != KVK_UNSET)
        base.opaque[BASE_INEXACT] = (uint64_t)retention_exact_front(&session->extent) + 1;
    return base;
}

static uint64_t tokens_hash(const kvk_prompt *prompt, int64_t end, bool whole)
{
    int64_t begin = whole ? 0 : max64(end - NEWEST_TOKENS, 0);
    size_t first = spans_before(prompt->spans, prompt->span_count, begin);
    size_t spans = spans_before(prompt->spans, prompt->span_count, end) - first;
    uint64_t hash = hash_bytes(prompt->ids + begin, (size_t)(end - begin) * sizeof *prompt->ids);
    if (spans > 0)
        hash ^= hash_bytes(prompt->spans + first, spans * sizeof *prompt->spans);
    return hash & HASH_BITS;
}

void base_sign(kvk_base *base, const kvk_prompt *prompt, bool whole)
{
    base->opaque[BASE_FLAGS] |=
        tokens_hash(prompt, base->position, whole) | (whole ? BASE_WHOLE : 0U);
}

kvk_status base_check(const kvk_base *base, const kvk_prompt *prompt)
{
    uint64_t flags = base->opaque[BASE_FLAGS];
    if (base->position == 0 ||
        (flags & HASH_BITS) == tokens_hash(prompt, base->position, (flags & BASE_WHOLE) != 0))
        return KVK_OK;
    return FAIL(KVK_INVALID,
                "the prompt does not begin with the %" PRId64 " tokens of the base, so its rows "
                "were computed after others; resume this prompt, and compute them again",
                base->position);
}

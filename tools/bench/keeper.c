#include "keeper.h"

#include "page_cache.h"
#include "worker.h"

#include <stdlib.h>

#define VALUE_BYTES MIB

size_t value_tokens(const stream *of)
{
    return of->window == KVK_NO_WINDOW ? VALUE_BYTES / token_bytes(of->shape) : 1;
}

token_key key_of(const stream *of, int64_t position)
{
    token_key key;
    for (unsigned i = 0; i < 4; i++)
        key.bytes[i] = (char)(of->number >> (24 - 8 * i));
    for (unsigned i = 0; i < 8; i++)
        key.bytes[4 + i] = (char)((uint64_t)position >> (56 - 8 * i));
    return key;
}

typedef struct division {
    share whole;
    size_t tokens_each;
    void (*read)(const share *own);
} division;

static void read_share(void *context, uint32_t thread)
{
    const division *of = context;
    share own = of->whole;
    size_t held = held_tokens(own.from);
    size_t begin = smaller(thread * of->tokens_each, held);
    size_t end = smaller(begin + of->tokens_each, held);
    own.thread = thread;
    own.positions = (kvk_range){own.from->first + (int64_t)begin, own.from->first + (int64_t)end};
    own.out += begin * token_bytes(own.from->shape);
    of->read(&own);
}

void restore_in_shares(share whole, uint32_t threads, size_t grain, void (*read)(const share *own))
{
    size_t grains_each = (held_tokens(whole.from) - 1) / (threads * grain) + 1;
    in_parallel(threads, read_share, &(division){whole, grains_each * grain, read});
}

instance instance_open(const keeper *of, kvk_durability durability)
{
    instance opened = {of, durability, scratch_directory(), NULL};
    page_cache_flush(&opened.directory);
    instance_resume(&opened);
    return opened;
}

void instance_settle(const instance *opened)
{
    if (opened->keeper->settle)
        opened->keeper->settle(opened->self);
}

void instance_suspend(instance *opened)
{
    opened->keeper->close(opened->self);
    opened->self = NULL;
}

void instance_resume(instance *suspended)
{
    suspended->self = suspended->keeper->open(&suspended->directory, suspended->durability);
}

double instance_append(const instance *opened, stream *to, const uint8_t *tokens, size_t count)
{
    double start = seconds_now();
    opened->keeper->append(opened->self, to, tokens, count);
    return seconds_now() - start;
}

void restored_check(const keeper *by, const stream *from, const uint8_t *cache)
{
    cache_check(from->shape, from->number, (kvk_range){from->first, from->position}, cache,
                by == &KVKEEP);
}

void instance_check(const instance *opened, const stream *from, uint8_t *cache)
{
    uint8_t *room = cache ? memset(cache, 0, held_bytes(from)) : allocate(held_bytes(from));
    opened->keeper->restore(opened->self, from, room, 1);
    restored_check(opened->keeper, from, room);
    if (!cache)
        free(room);
}

void instance_close(const instance *opened)
{
    if (opened->self)
        opened->keeper->close(opened->self);
    remove_tree(&opened->directory);
}

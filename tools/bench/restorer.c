#include "restorer.h"

#include "page_cache.h"

stored store_in_bulk(const keeper *by, const shape *of, const uint8_t *tokens, size_t count)
{
    stored made = {instance_open(by, KVK_DURABLE), {.shape = of, .window = KVK_NO_WINDOW}};
    instance_append(&made.kept, &made.stream, tokens, count);
    instance_settle(&made.kept);
    return made;
}

double restorer_begin(restorer *of)
{
    instance *kept = &of->from->kept;
    if (!of->checked)
        memset(of->cache, 0, held_bytes(&of->from->stream));
    if (of->warmth == WARM)
        return seconds_now();
    instance_settle(kept);
    instance_suspend(kept);
    if (of->warmth == COLD)
        page_cache_drop(&kept->directory);
    double start = seconds_now();
    instance_resume(kept);
    return start;
}

void restorer_end(restorer *of)
{
    if (!of->checked)
        restored_check(of->from->kept.keeper, &of->from->stream, of->cache);
    of->checked = true;
}

double restore_seconds(void *context)
{
    restorer *of = context;
    const instance *kept = &of->from->kept;
    double start = restorer_begin(of);
    kept->keeper->restore(kept->self, &of->from->stream, of->cache, of->threads);
    double spent = seconds_now() - start;
    restorer_end(of);
    return spent;
}

double restore_speed(void *context)
{
    restorer *of = context;
    return (double)held_bytes(&of->from->stream) / restore_seconds(of);
}

rival restore_rival(restorer *of)
{
    const keeper *by = of->from->kept.keeper;
    return (rival){of->threads == 1 ? by->name : by->on_two_threads, restore_speed, of};
}

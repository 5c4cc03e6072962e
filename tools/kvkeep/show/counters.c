#include "kvkeep/show/counters.h"

#include "common/command.h"
#include "common/human.h"

#include <inttypes.h>

/* The report has the same sentences, in report/store.js. */
static const struct {
    const char *name, *meaning;
} reasons[] = {
    [KVK_ALL_REUSED] = {"all_reused", "found the whole prompt"},
    [KVK_NEW_TOKENS] = {"new_tokens", "had tokens that were not in the store"},
    [KVK_OTHER_MODEL] = {"other_model", "found a cache of another model, layout or scope"},
    [KVK_CANNOT_GO_BACK] = {"cannot_go_back", "lacked a checkpoint where the prompt diverged"},
    [KVK_EVICTED] = {"evicted", "needed tokens that a window or a trim had evicted"},
    [KVK_UNSOUND] = {"unsound", "found damaged rows, a NaN or an infinity"},
};

const char *reason_name(kvk_reason reason)
{
    return (size_t)reason < COUNT(reasons) ? reasons[reason].name : "unknown";
}

json_t *counters_json(const kvk_counters *counted)
{
    json_t *misses = json_object();
    for (size_t i = KVK_NEW_TOKENS; i < COUNT(reasons); i++)
        json_object_set_new(misses, reasons[i].name, json_integer((json_int_t)counted->reasons[i]));
    return json_pack(
        "{sI sI sI sI so sI sI sI sI sI}", "resumes", (json_int_t)counted->resumes, "tokens_asked",
        (json_int_t)counted->tokens_asked, "tokens_reused", (json_int_t)counted->tokens_reused,
        "hits", (json_int_t)counted->reasons[KVK_ALL_REUSED], "misses", misses, "evictions",
        (json_int_t)counted->evictions, "shortenings", (json_int_t)counted->shortenings,
        "evicted_bytes", (json_int_t)counted->evicted_bytes, "damage", (json_int_t)counted->damage,
        "bytes_written", (json_int_t)counted->bytes_written);
}

static void add_resumes(table *facts, const kvk_counters *counted)
{
    if (counted->tokens_asked > 0) {
        table_cell(facts, "reused");
        table_cell(facts, "%" PRIu64 " of %s (%.1f%%)", counted->tokens_reused,
                   human_count((int64_t)counted->tokens_asked, "prompt token").text,
                   100 * (double)counted->tokens_reused / (double)counted->tokens_asked);
    }
    table_cell(facts, "resumes");
    table_cell(facts, "%" PRIu64, counted->resumes);
    for (size_t i = 0; i < COUNT(reasons); i++) {
        if (counted->reasons[i] > 0) {
            table_cell(facts, "%s", "");
            table_cell(facts, "%" PRIu64 " %s", counted->reasons[i], reasons[i].meaning);
        }
    }
}

static phrase evicted_text(const kvk_counters *counted)
{
    if (counted->evictions == 0 && counted->shortenings == 0)
        return (phrase){"nothing"};
    phrase words = human_size(counted->evicted_bytes);
    phrase_add(&words, ": %s", human_count((int64_t)counted->evictions, "whole session").text);
    if (counted->shortenings > 0)
        phrase_add(&words, ", and a session's last tokens %s",
                   human_count((int64_t)counted->shortenings, "time").text);
    return words;
}

void counters_add_rows(table *facts, const kvk_counters *counted)
{
    add_resumes(facts, counted);
    table_row(facts, (const char *[]){"written", human_size(counted->bytes_written).text});
    table_row(facts, (const char *[]){"evicted", evicted_text(counted).text});
    if (counted->damage > 0) {
        table_cell(facts, "damage");
        table_cell(facts, "met %s; kvkeep verify tells whether any is left",
                   human_count((int64_t)counted->damage, "time").text);
    }
}

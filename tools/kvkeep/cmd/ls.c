#include "common/human.h"
#include "common/output.h"
#include "common/store.h"
#include "common/table.h"
#include "common/text.h"
#include "common/values.h"
#include "kvkeep/show/listing.h"
#include "kvkeep/show/model_label.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

enum {
    LABEL_BYTES = 100
};

typedef enum order {
    BY_NAME,
    BY_MODEL,
    BY_SIZE,
    BY_AGE
} order;

static struct {
    const char *name, *model, *scope;
    int64_t larger_than, smaller_than, older_than_ms, newer_than_ms;
    order sort;
    bool reverse, null;
} flags = {.larger_than = KVK_UNSET,
           .smaller_than = KVK_UNSET,
           .older_than_ms = KVK_UNSET,
           .newer_than_ms = KVK_UNSET};

static int64_t now_ms;

static kvk_status parse_order(const char *text, void *target)
{
    static const char *const names[] = {"name", "model", "size", "age"};
    for (size_t i = 0; i < COUNT(names); i++)
        if (strcmp(text, names[i]) == 0) {
            *(order *)target = (order)i;
            return KVK_OK;
        }
    return kvk_fail(KVK_INVALID, "give name, model, size or age, not \"%s\"", text);
}

/* A name that has * or [ in it also matches itself. */
static bool matches(const char *pattern, const char *text)
{
    return !pattern || strcmp(pattern, text) == 0 || fnmatch(pattern, text, 0) == 0;
}

static bool asks_for_more_than_names(void)
{
    return flags.model || flags.scope || flags.larger_than != KVK_UNSET ||
           flags.smaller_than != KVK_UNSET || flags.older_than_ms != KVK_UNSET ||
           flags.newer_than_ms != KVK_UNSET;
}

static bool has_wanted_name(const listed *entry)
{
    return matches(flags.name, entry->name);
}

/* The list may go to rm, so a damaged session, which might not pass, does not. */
static bool passes_filters(const listed *entry)
{
    const kvk_session *session = entry->session;
    if (!session)
        return !asks_for_more_than_names();
    if (flags.scope && strcmp(flags.scope, session->scope) != 0)
        return false;
    int64_t bytes = (int64_t)session->bytes;
    int64_t age = now_ms > session->used_ms ? now_ms - session->used_ms : 0;
    return model_is_called(&session->model, flags.model, matches) && bytes > flags.larger_than &&
           (flags.smaller_than == KVK_UNSET || bytes < flags.smaller_than) &&
           age >= flags.older_than_ms &&
           (flags.newer_than_ms == KVK_UNSET || age < flags.newer_than_ms);
}

static int compare_sessions(const kvk_session *a, const kvk_session *b)
{
    if (!a || !b)
        return !a - !b;
    if (flags.sort == BY_MODEL) {
        int sign = strcmp(a->model.name, b->model.name);
        return sign ? sign : strcmp(model_source(&a->model), model_source(&b->model));
    }
    if (flags.sort == BY_SIZE)
        return (a->bytes < b->bytes) - (a->bytes > b->bytes);
    return (a->used_ms < b->used_ms) - (a->used_ms > b->used_ms);
}

static int compare(const void *left, const void *right)
{
    const listed *a = flags.reverse ? right : left, *b = flags.reverse ? left : right;
    int sign = flags.sort == BY_NAME ? 0 : compare_sessions(a->session, b->session);
    return sign ? sign : strcmp(a->name, b->name);
}

static phrase notes_on(const listed *entry)
{
    const kvk_session *session = entry->session;
    phrase words = {""};
    if (entry->label)
        phrase_add(&words, "\"%.*s\"", text_fitting(entry->label, LABEL_BYTES), entry->label);
    if (session->pinned)
        phrase_add(&words, "%spinned", *words.text ? ", " : "");
    if (session->checkpoint_count)
        phrase_add(&words, "%s%s", *words.text ? ", " : "",
                   human_count((int64_t)session->checkpoint_count, "checkpoint").text);
    if (*session->scope)
        phrase_add(&words, "%sscope %s", *words.text ? ", " : "", session->scope);
    return words;
}

static void add_row(table *grid, const listed *entry)
{
    const kvk_session *session = entry->session;
    if (!session) {
        table_row(grid, (const char *[]){entry->name, "?", "?", "?", "?", "?", "?", "damaged"});
        return;
    }
    table_cell(grid, "%s", entry->name);
    table_cell(grid, "%" PRId64, session->seq_len);
    table_cell(grid, "%" PRId64, session->position);
    table_cell(grid, "%s", human_size(session->bytes - entry->shared_bytes).text);
    table_cell(grid, "%s", entry->shared_bytes ? human_size(entry->shared_bytes).text : "-");
    table_cell(grid, "%s", human_age(session->used_ms).text);
    char *model = model_label(&session->model, "-");
    table_cell(grid, "%s", model);
    free(model);
    table_cell(grid, "%s", notes_on(entry).text);
}

static void print_table(const listing *found)
{
    table grid = {.columns = "lrrrrlll"};
    if (found->count)
        table_row(&grid, (const char *[]){"NAME", "TOKENS", "POSITION", "OWN", "SHARED", "USED",
                                          "MODEL", "NOTES"});
    for (size_t i = 0; i < found->count; i++)
        add_row(&grid, &found->at[i]);
    table_print(&grid);
}

static void print_names(const listing *found)
{
    for (size_t i = 0; i < found->count; i++)
        output_bytes(found->at[i].name, strlen(found->at[i].name) + 1);
}

static kvk_status print(const invocation *call, listing *found)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    now_ms = (int64_t)now.tv_sec * 1000 + now.tv_nsec / 1000000;
    listing_filter(found, has_wanted_name);
    kvk_status verdict = listing_verdict(found);
    listing_filter(found, passes_filters);
    qsort(found->at, found->count, sizeof *found->at, compare);
    if (call->json)
        output_json(listing_json(found));
    else if (flags.null)
        print_names(found);
    else
        print_table(found);
    return verdict;
}

static kvk_status list(const invocation *call, kvk_snapshot *snapshot)
{
    listing found;
    kvk_status status = listing_gather(snapshot, &found);
    if (status == KVK_OK)
        status = print(call, &found);
    listing_free(&found);
    return status;
}

static kvk_status check(const invocation *call)
{
    if (flags.null && call->json)
        return kvk_fail(KVK_INVALID, "give --null or --json, not both");
    if (flags.null && isatty(STDOUT_FILENO))
        return kvk_fail(KVK_INVALID, "--null escapes nothing, so it needs a pipe or a file");
    return KVK_OK;
}

static kvk_status run(const invocation *call)
{
    return store_read(call, list);
}

const command ls_command = {
    .name = "ls",
    .operands = {"STORE"},
    .summary = "List the sessions",
    .details = "TOKENS is how many the longest layer holds. POSITION is that of the next token.\n"
               "SHARED is in blocks that other sessions use too, and OWN is the rest; a size is\n"
               "their sum. USED is when it was last changed or resumed, and gives its age.",
    .example = "kvkeep ls cache --name 'chat*' --sort size",
    .access = KVK_INSPECT,
    .flags =
        {
            {"sort", "ORDER", parse_order, &flags.sort, "name, model, size or age"},
            {"reverse", NULL, parse_switch, &flags.reverse, "the opposite order"},
            {"name", "PATTERN", parse_text, &flags.name, "only such names, with *, ? and [...]"},
            {"model", "PATTERN", parse_text, &flags.model, "only such models, by name or source"},
            {"scope", "NAME", parse_scope, &flags.scope, "only this scope, such as one tenant's"},
            {"larger-than", "SIZE", parse_size, &flags.larger_than, "such as 500M"},
            {"smaller-than", "SIZE", parse_size, &flags.smaller_than, "such as 1.5G"},
            {"older-than", "AGE", parse_age, &flags.older_than_ms, "such as 30d"},
            {"newer-than", "AGE", parse_age, &flags.newer_than_ms, "such as 15m"},
            {"null", NULL, parse_switch, &flags.null, "print names alone, for xargs -0"},
        },
    .check = check,
    .run = run,
};

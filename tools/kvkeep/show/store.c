#include "common/human.h"
#include "common/output.h"
#include "common/table.h"
#include "kvkeep/show/counters.h"
#include "kvkeep/show/show.h"

#include <inttypes.h>

typedef struct overview {
    const kvk_usage *usage;
    const kvk_process *const *processes;
    size_t process_count;
} overview;

static json_t *process_json(const kvk_process *process)
{
    return json_pack("{so sI sb sb sI sI}", "pid",
                     process->pid ? json_integer(process->pid) : json_null(), "own_pid",
                     (json_int_t)process->own_pid, "writing", process->writing, "unregistered",
                     process->unregistered, "snapshots", (json_int_t)process->snapshots,
                     "commits_behind", (json_int_t)process->commits_behind);
}

static json_t *overview_json(const overview *about)
{
    const kvk_usage *usage = about->usage;
    json_t *processes = json_array();
    for (size_t i = 0; i < about->process_count; i++)
        json_array_append_new(processes, process_json(about->processes[i]));
    return json_pack(
        "{sI sI sI sI so sI sI so so}", "sessions", (json_int_t)usage->sessions, "live_bytes",
        (json_int_t)usage->live_bytes, "file_bytes", (json_int_t)usage->file_bytes, "disk_bytes",
        (json_int_t)usage->disk_bytes, "budget",
        usage->budget ? json_integer((json_int_t)usage->budget) : json_null(), "margin",
        (json_int_t)usage->margin, "format_version", (json_int_t)usage->format_version, "counters",
        counters_json(usage->counters), "processes", processes);
}

static phrase process_text(const kvk_process *process)
{
    phrase words = {""};
    phrase_add(&words, "process %" PRId64, process->pid ? process->pid : process->own_pid);
    if (process->pid == 0)
        phrase_add(&words, " of another PID namespace");
    else if (process->pid != process->own_pid)
        phrase_add(&words, " (%" PRId64 " in its own PID namespace)", process->own_pid);
    if (process->writing)
        phrase_add(&words, ", writing");
    if (process->unregistered)
        phrase_add(&words, ", may only read, and keeps writers out while it does");
    if (process->snapshots)
        phrase_add(&words, ", %s", human_count((int64_t)process->snapshots, "snapshot").text);
    if (process->commits_behind)
        phrase_add(&words, ", %s behind",
                   human_count((int64_t)process->commits_behind, "commit").text);
    return words;
}

static void print_text(const char *path, const overview *about)
{
    table facts = {.columns = "ll"};
    table_row(&facts, (const char *[]){"store", path});
    table_cell(&facts, "sessions");
    table_cell(&facts, "%" PRIu64, about->usage->sessions);
    table_row(&facts, (const char *[]){"live data", human_size(about->usage->live_bytes).text});
    table_row(&facts, (const char *[]){"file size", human_size(about->usage->file_bytes).text});
    table_row(&facts, (const char *[]){"on disk", human_size(about->usage->disk_bytes).text});
    table_row(&facts, (const char *[]){"budget", human_budget(about->usage->budget).text});
    table_cell(&facts, "margin");
    table_cell(&facts, "%s, which it leaves free on its disk",
               human_size(about->usage->margin).text);
    table_cell(&facts, "format");
    table_cell(&facts, "%" PRIu32, about->usage->format_version);
    counters_add_rows(&facts, about->usage->counters);
    for (size_t i = 0; i < about->process_count; i++)
        table_row(&facts,
                  (const char *[]){i ? "" : "open in", process_text(about->processes[i]).text});
    table_print(&facts);
}

static kvk_status look(kvk_snapshot *snapshot, overview *about)
{
    TRY(kvk_store_usage(snapshot, &about->usage));
    return kvk_list_processes(snapshot, &about->processes, &about->process_count);
}

kvk_status show_store_json(kvk_snapshot *snapshot, json_t **object)
{
    overview about = {0};
    TRY(look(snapshot, &about));
    *object = overview_json(&about);
    return KVK_OK;
}

kvk_status show_store(const invocation *call, kvk_snapshot *snapshot)
{
    overview about = {0};
    TRY(look(snapshot, &about));
    if (call->json)
        output_json(overview_json(&about));
    else
        print_text(call->operands[0], &about);
    return KVK_OK;
}

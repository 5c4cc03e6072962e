#include "report.h"
#include "workloads.h"

#include <errno.h>
#include <getopt.h>
#include <stdlib.h>

static const struct {
    const char *name;
    void (*run)(void);
    const char *summary;
} workloads[] = {
    {"step", workload_step, "append a token and evict one, unsynced"},
    {"durable", workload_durable, "the same, synced"},
    {"batch", workload_batch, "32 sessions in one durable step"},
    {"background", workload_background, "how long the background writer blocks its caller"},
    {"turn", workload_turn, "save a turn onto a long session"},
    {"write", workload_write, "write a long session at once"},
    {"restore", workload_restore, "restore it, warm and cold, against memcpy and a flat file"},
    {"peers", workload_peers, "restore it against SQLite, RocksDB and chunk files"},
    {"scattered", workload_scattered, "restore one that was written among others"},
    {"pages", workload_pages, "read and write through a block table, against a flat cache"},
    {"readers", workload_readers, "two reading processes"},
    {"churn", workload_churn, "slow steps and space, with mixed shapes"},
    {"growth", workload_growth, "ten times the tokens, and ten times the sessions"},
    {"length", workload_length, "a step in a very long session"},
    {"small", workload_small_tokens, "space for small tokens"},
    {"match", workload_match, "find a prefix among many sessions"},
    {"budget", workload_budget, "space under a budget"},
    {"turnover", workload_turnover, "the most disk that saves of all sizes take under a budget"},
    {"open", workload_open, "open a store of very many sessions"},
    {"drop", workload_drop, "the bytes read to delete a cold session"},
    {"pins", workload_pins, "a save that evicts, beside many pinned sessions"},
    {"verify", workload_verify, "verify sessions that share their blocks"},
    {"gc", workload_gc, "collect very many sessions beside another writer"},
    {"resume", workload_resume, "the slowest resume beside a large write"},
    {"turns", workload_turns, "a writer with a time-out, among writers with none"},
};

typedef struct command {
    const char *directory;
    const char *json, *chart, *markdown;
    bool chosen[COUNT(workloads)];
} command;

static _Noreturn void usage(FILE *to, int status)
{
    (void)fputs("Usage: kvkeep-bench [--quick] [--dir DIR] [--json FILE] [--chart FILE.svg]\n"
                "                    [--markdown FILE] [WORKLOAD...]\n\n"
                "Measures kvkeep against its peers and the hardware. Up to 4 GiB of scratch data\n"
                "goes under DIR (the current directory by default) and is removed. --quick is\n"
                "smaller and noisier. A missed target is not a failure.\n\nWorkloads:\n",
                to);
    for (size_t i = 0; i < COUNT(workloads); i++)
        (void)fprintf(to, "  %-12s%s\n", workloads[i].name, workloads[i].summary);
    (void)fputs("\nExample: kvkeep-bench --quick step restore\n", to);
    exit(status);
}

static size_t workload_number(const char *name)
{
    for (size_t i = 0; i < COUNT(workloads); i++)
        if (strcmp(workloads[i].name, name) == 0)
            return i;
    (void)fprintf(stderr, "kvkeep-bench: there is no workload \"%s\"\n\n", name);
    usage(stderr, 2);
}

static command parse(int argc, char **argv)
{
    static const struct option options[] = {
        {"quick", no_argument, NULL, 'q'},       {"tiny", no_argument, NULL, 't'},
        {"dir", required_argument, NULL, 'd'},   {"json", required_argument, NULL, 'j'},
        {"chart", required_argument, NULL, 'c'}, {"markdown", required_argument, NULL, 'm'},
        {"help", no_argument, NULL, 'h'},        {0}};
    command given = {.directory = "."};
    for (int option = 0; (option = getopt_long(argc, argv, "h", options, NULL)) != -1;) {
        if (option == 'q' || option == 't')
            chosen_scale = option == 'q' ? QUICK : TINY;
        else if (option == 'd')
            given.directory = optarg;
        else if (option == 'j')
            given.json = optarg;
        else if (option == 'c')
            given.chart = optarg;
        else if (option == 'm')
            given.markdown = optarg;
        else
            usage(option == 'h' ? stdout : stderr, option == 'h' ? 0 : 2);
    }
    for (size_t i = 0; i < COUNT(workloads); i++)
        given.chosen[i] = optind == argc;
    for (int i = optind; i < argc; i++)
        given.chosen[workload_number(argv[i])] = true;
    return given;
}

static FILE *open_report(const char *name, const char *mode)
{
    FILE *file = fopen(name, mode);
    if (!file)
        die("cannot write %s: %s", name, strerror(errno));
    return file;
}

/* Finds a bad path before the run, and leaves an earlier report as it is. */
static void try_report(const char *name)
{
    if (name)
        (void)fclose(open_report(name, "a"));
}

static void write_report(const char *name, void (*print)(FILE *to))
{
    if (!name)
        return;
    FILE *file = open_report(name, "w");
    print(file);
    bool failed = ferror(file);
    if (fclose(file) != 0 || failed)
        die("cannot write %s: %s", name, strerror(errno));
    (void)fprintf(stderr, "Wrote %s\n", name);
}

int main(int argc, char **argv)
{
    command given = parse(argc, argv);
    if (chosen_scale == TINY)
        LLAMA3.layers = SMOLLM2.layers = 2;
    scratch_begin(given.directory);
    try_report(given.json);
    try_report(given.chart);
    try_report(given.markdown);
    for (size_t i = 0; i < COUNT(workloads); i++)
        if (given.chosen[i])
            workloads[i].run();
    write_report(given.json, report_json);
    write_report(given.chart, report_chart);
    write_report(given.markdown, report_markdown);
    return 0;
}

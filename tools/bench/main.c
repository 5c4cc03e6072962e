#include "workloads.h"

#include <getopt.h>
#include <stdio.h>

static const struct {
    const char *name;
    void (*run)(bool quick);
} workloads[] = {
    {"step", workload_step},     {"length", workload_length},      {"restore", workload_restore},
    {"churn", workload_churn},   {"small", workload_small_tokens}, {"match", workload_match},
    {"budget", workload_budget},
};

static int usage(FILE *to, int status)
{
    (void)fputs("Usage: kvkeep-bench [--quick] [--dir DIR] [--json FILE] [WORKLOAD...]\n\n"
                "Measures kvkeep against the hardware. Scratch data goes under DIR (the current\n"
                "directory by default) and is removed.\n\nWorkloads:",
                to);
    for (size_t i = 0; i < COUNT(workloads); i++)
        (void)fprintf(to, " %s", workloads[i].name);
    (void)fputs("\n\nExample: kvkeep-bench --quick step restore\n", to);
    return status;
}

static size_t workload_number(const char *name)
{
    size_t number = 0;
    while (number < COUNT(workloads) && strcmp(workloads[number].name, name) != 0)
        number++;
    return number;
}

int main(int argc, char **argv)
{
    static const struct option options[] = {{"quick", no_argument, NULL, 'q'},
                                            {"dir", required_argument, NULL, 'd'},
                                            {"json", required_argument, NULL, 'j'},
                                            {"help", no_argument, NULL, 'h'},
                                            {0}};
    bool quick = false;
    const char *directory = ".";
    const char *json_path = NULL;
    for (int option = 0; (option = getopt_long(argc, argv, "h", options, NULL)) != -1;) {
        if (option == 'q')
            quick = true;
        else if (option == 'd')
            directory = optarg;
        else if (option == 'j')
            json_path = optarg;
        else
            return option == 'h' ? usage(stdout, 0) : usage(stderr, 2);
    }
    bool chosen[COUNT(workloads) + 1] = {0};
    for (int i = optind; i < argc; i++)
        chosen[workload_number(argv[i])] = true;
    if (chosen[COUNT(workloads)])
        return usage(stderr, 2);
    scratch_begin(directory);
    for (size_t i = 0; i < COUNT(workloads); i++)
        if (chosen[i] || optind == argc)
            workloads[i].run(quick);
    if (json_path)
        results_write(json_path);
    return 0;
}

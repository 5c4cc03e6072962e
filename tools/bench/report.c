#include "report.h"

#include "parameters.h"
#include "results.h"

#include <lmdb.h>
#include <mntent.h>
#include <sqlite3.h>
#include <sys/stat.h>
#include <sys/utsname.h>
#include <unistd.h>

static json_t *processor_name(void)
{
    json_t *name = NULL;
    FILE *file = fopen("/proc/cpuinfo", "r");
    insist(file, "read /proc/cpuinfo");
    for (char line[256], text[256]; !name && fgets(line, sizeof line, file);)
        if (sscanf(line, "model name : %255[^\n]", text) == 1)
            name = json_string(text);
    (void)fclose(file);
    return name;
}

static json_t *file_system_of(const char *directory)
{
    struct stat own = {0}, mounted;
    json_t *name = NULL;
    FILE *mounts = setmntent("/proc/mounts", "r");
    insist(mounts && stat(directory, &own) == 0, "find the file system");
    for (const struct mntent *entry = NULL; !name && (entry = getmntent(mounts));)
        if (stat(entry->mnt_dir, &mounted) == 0 && mounted.st_dev == own.st_dev)
            name = json_string(entry->mnt_type);
    endmntent(mounts);
    return name;
}

void report_json(FILE *to)
{
    static const char *const scales[] = {"full", "quick", "tiny"};
    struct utsname system;
    uname(&system);
    json_t *hardware =
        json_pack("{so? ss sI sI so?}", "processor", processor_name(), "architecture",
                  system.machine, "cores", (json_int_t)sysconf(_SC_NPROCESSORS_ONLN),
                  "memory_bytes", (json_int_t)sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE),
                  "file_system", file_system_of(scratch_directory().text));
    json_t *versions = json_pack("{ss ss ss ss ss ss ss}", "kvkeep", kvk_version(), "lmdb",
                                 mdb_version(NULL, NULL, NULL), "sqlite", sqlite3_libversion(),
                                 "rocksdb", ROCKSDB_VERSION, "linux", system.release, "compiler",
                                 COMPILER, "build", BUILD_TYPE);
    json_t *all =
        json_pack("{so so ss so so}", "hardware", hardware, "versions", versions, "scale",
                  scales[chosen_scale], "parameters", parameters_json(), "rows", results_json());
    insist(json_dumpf(all, to, JSON_FORMAT) == 0, "write the JSON");
    (void)fputc('\n', to);
    json_decref(all);
}

void report_markdown(FILE *to)
{
    size_t count = 0;
    const row *rows = results_rows(&count);
    (void)fputs(
        "| Workload | Measured | Against | Ratio | Target | Result |\n|---|---|---|---|---|---|\n",
        to);
    for (const row *of = rows; of < rows + count; of++)
        (void)fprintf(to, "| %s | %s | %s | %s | %s | %s |\n", of->workload,
                      figure_text(&of->subject).text, figure_text(&of->reference).text,
                      ratio_text(of).text, target_text(of).text, verdict_text(of).text);
}

#include "common/dropped.h"
#include "common/output.h"
#include "common/store.h"
#include "common/text.h"
#include "common/values.h"
#include "kvkeep/change.h"
#include "kvkeep/inspect/figures.h"
#include "kvkeep/progress.h"

static struct {
    kvk_dtype dtype;
    const char *tensor;
    bool dry_run;
    bool writes;
} flags;

static json_t *errors_json(const kvk_conversion *conversion)
{
    json_t *list = json_array();
    for (const kvk_tensor_error *error = conversion->errors;
         error < conversion->errors + conversion->error_count; error++)
        json_array_append_new(
            list, json_pack("{sI ss ss sf sf sf}", "layer", (json_int_t)error->layer, "tensor",
                            error->tensor->name, "from", kvk_dtype_name(error->tensor->dtype),
                            "max_error", error->max_error, "rms_error", error->rms_error,
                            "relative_error", error->relative_error));
    return list;
}

static double largest_error(const kvk_conversion *conversion)
{
    double largest = 0;
    for (size_t i = 0; i < conversion->error_count; i++)
        largest =
            conversion->errors[i].max_error > largest ? conversion->errors[i].max_error : largest;
    return largest;
}

static void print_json(const char *name, const kvk_conversion *conversion, json_t *dropped)
{
    output_json(json_pack(
        "{so ss sI sI sf so sb sO}", "session", text_json(name), "dtype",
        kvk_dtype_name(flags.dtype), "bytes_before", (json_int_t)conversion->bytes_before,
        "bytes_after", (json_int_t)conversion->bytes_after, "max_error", largest_error(conversion),
        "errors", errors_json(conversion), "dry_run", flags.dry_run, "dropped_sessions", dropped));
}

static void print_table(const kvk_conversion *conversion)
{
    table grid = {.columns = "rllrrr"};
    table_row(&grid,
              (const char *[]){"LAYER", "TENSOR", "FROM", "MAX ERROR", "RMS ERROR", "RELATIVE"});
    for (const kvk_tensor_error *error = conversion->errors;
         error < conversion->errors + conversion->error_count; error++) {
        table_cell(&grid, "%lu", (unsigned long)error->layer);
        table_cell(&grid, "%s", error->tensor->name);
        table_cell(&grid, "%s", kvk_dtype_name(error->tensor->dtype));
        table_cell(&grid, "%.4g", error->max_error);
        table_cell(&grid, "%.4g", error->rms_error);
        table_cell(&grid, "%.2f%%", 100 * error->relative_error);
    }
    table_print(&grid);
}

static void print_text(const char *name, const kvk_conversion *conversion)
{
    uint64_t before = conversion->bytes_before, after = conversion->bytes_after;
    print_table(conversion);
    output_text("\n");
    output_escaped(name);
    output_format(": %s in %s, %s %s than the original; inexact, by at most %.4g%s\n",
                  human_size(after).text, kvk_dtype_name(flags.dtype),
                  human_size(after > before ? after - before : before - after).text,
                  after > before ? "more" : "less", largest_error(conversion),
                  flags.dry_run ? " (dry run: nothing changed)" : "");
}

static kvk_status convert_in(const invocation *call, kvk_store *store, kvk_snapshot *snapshot)
{
    const char *name = call->operands[2];
    const kvk_session *session = NULL;
    const kvk_conversion *conversion = NULL;
    TRY(store_find(snapshot, call->operands[1], &session));
    kvk_convert_options options = kvk_convert_options_init(flags.dtype);
    options.tensor = flags.tensor;
    options.dry_run = flags.dry_run;
    options.drops = dropped_collector();
    options.progress = progress_begin("converting");
    TRY(change_refused(progress_end(kvk_convert(session, store, name, &options, &conversion))));
    json_t *dropped = dropped_report();
    if (call->json)
        print_json(name, conversion, dropped);
    else
        print_text(name, conversion);
    json_decref(dropped);
    return KVK_OK;
}

static kvk_status convert(const invocation *call, kvk_store *store)
{
    kvk_snapshot *snapshot = NULL;
    TRY(kvk_snapshot_begin(store, NULL, &snapshot));
    kvk_status status = convert_in(call, store, snapshot);
    kvk_snapshot_end(snapshot);
    return status;
}

static kvk_status run(const invocation *call)
{
    invocation opening = *call;
    if (flags.dry_run)
        opening.open.access = KVK_INSPECT;
    return store_use(&opening, convert);
}

static kvk_status check(const invocation *call)
{
    flags.writes = !flags.dry_run;
    if (flags.dtype == 0 || KVK_IS_OPAQUE(flags.dtype) ||
        (flags.dtype >= KVK_I8 && flags.dtype <= KVK_U64))
        return kvk_fail(KVK_INVALID, "convert needs --dtype with f16, bf16, q8_0, q4_0, f32, f64, "
                                     "f8_e4m3 or f8_e5m2");
    return store_check_names(call->operands[2], NULL, NULL);
}

const command convert_command = {
    .name = "convert",
    .operands = {"STORE", "FROM", "TO"},
    .summary = "Make a copy of a session in another dtype",
    .details = "Converts the keys and values, and reports the error and the space saved. FROM\n"
               "stays until you delete it. The copy is marked inexact, so no other prompt\n"
               "reuses it. No session may be called TO already.",
    .example = "kvkeep convert cache chat small --dtype f16",
    .access = KVK_WRITE,
    .changes_if = &flags.writes,
    .flags =
        {
            {"dtype", "T", parse_dtype, &flags.dtype, "such as f16, bf16, q8_0 or q4_0"},
            {"tensor", "NAME", parse_text, &flags.tensor,
             "only this tensor, instead of keys and values"},
            {"dry-run", NULL, parse_switch, &flags.dry_run, "report and change nothing"},
        },
    .check = check,
    .run = run,
};

#include "kvkeep/dump/print.h"

#include "common/command.h"
#include "common/memory.h"
#include "common/output.h"
#include "common/text.h"
#include "kvkeep/number.h"
#include "kvkeep/progress.h"

#include <inttypes.h>
#include <stdlib.h>

/* The table's widths come from this many numbers of each tensor, and from one run of tokens. */
enum {
    MEASURED_NUMBERS = 1 << 15,
    MIN_TEXT_WIDTH = 12,
    MAX_TEXT_WIDTH = 24
};

typedef struct style {
    const char *separator;
    const char *quote; /* around what is not a JSON number */
} style;

static const char POSITION_HEADING[] = "position";
static const char ID_HEADING[] = "  token";
static const char TEXT_HEADING[] = "text";

static const style JSON_STYLE = {", ", "\""};
static const style CSV_STYLE = {",", ""};
static const style TABLE_STYLE = {"  ", ""};

kvk_status dump_held(const dump *job, kvk_ranges *held)
{
    *held = job->reader.session->history.kept;
    return job->no_rows ? KVK_OK : kvk_held(job->reader.session, job->reader.layer, held);
}

/* The first position at or after `from`, or KVK_UNSET. */
static int64_t seek(const dump *job, int64_t from)
{
    for (size_t i = 0; i < job->positions.count; i++) {
        kvk_range range = job->positions.at[i];
        if (from < range.end)
            return from > range.begin ? from : range.begin;
    }
    return KVK_UNSET;
}

static void print_hex(const dump_column *column, const unsigned char *row, const style *form)
{
    static const char digits[] = "0123456789abcdef";
    output_text(form->quote);
    for (size_t i = column->first; i < column->first + column->count; i++)
        output_text((char[]){digits[row[i] >> 4], digits[row[i] & 15], '\0'});
    output_text(form->quote);
}

static void print_numbers(const dump_column *column, const unsigned char *row, const style *form)
{
    for (size_t i = 0; i < column->count; i++) {
        numeral number = number_format(column->dtype, row, column->first + i);
        size_t length = strlen(number.text);
        if (i > 0)
            output_text(form->separator);
        if (length < column->width)
            output_spaces(column->width - length);
        if (number.finite)
            output_text(number.text);
        else if (form == &CSV_STYLE)
            output_text(number_in_csv(&number));
        else
            output_format("%s%s%s", form->quote, number.text, form->quote);
    }
}

static kvk_status print_row(dump *job, const dump_column *column, int64_t position,
                            const style *form)
{
    const unsigned char *row = NULL;
    TRY(rows_get(&job->reader, column->tensor, column->row_bytes, position, &row));
    if (KVK_IS_OPAQUE(column->dtype))
        print_hex(column, row, form);
    else
        print_numbers(column, row, form);
    job->bytes_done += column->row_bytes;
    return progress_step(job->bytes_done, job->bytes_total);
}

static kvk_status print_id(dump *job, const char *before, size_t width, int64_t position)
{
    int32_t id = 0;
    TRY(rows_get_id(&job->reader, position, &id));
    output_format("%s%*" PRId32, before, (int)width, id);
    return KVK_OK;
}

/* The cell keeps the quotes, so no spreadsheet takes it for a formula, a number or a date. */
static void print_csv_cell(const char *quoted)
{
    output_text("\"");
    for (; *quoted; quoted++)
        output_text(*quoted == '"' ? "\"\"" : (char[]){*quoted, '\0'});
    output_text("\"");
}

static kvk_status print_text(dump *job, const char *before, int64_t position)
{
    json_t *text = NULL;
    TRY(rows_get_text(&job->reader, position, &text));
    char *shown = job->form == DUMP_JSON
                      ? must(json_dumps(text, JSON_ENCODE_ANY | JSON_ENSURE_ASCII))
                      : token_quoted(json_string_value(text));
    output_text(before);
    if (job->form == DUMP_CSV)
        print_csv_cell(shown);
    else
        output_text(shown);
    if (job->text_width > text_width(shown))
        output_spaces(job->text_width - text_width(shown));
    free(shown);
    return KVK_OK;
}

/* ---- JSON: written piece by piece, since a jansson value would hold it all ---- */

static kvk_status json_row(dump *job, const dump_column *column, int64_t position)
{
    bool hex = KVK_IS_OPAQUE(column->dtype);
    output_text(hex ? "" : "[");
    TRY(print_row(job, column, position, &JSON_STYLE));
    output_text(hex ? "" : "]");
    return KVK_OK;
}

/* Here and below, a position of KVK_UNSET stands for all of them. */
static kvk_status json_rows(dump *job, const dump_column *column, int64_t position)
{
    if (position != KVK_UNSET)
        return json_row(job, column, position);
    const char *separator = "";
    output_text("[");
    for (int64_t at = seek(job, 0); at != KVK_UNSET; at = seek(job, at + 1)) {
        output_text(separator);
        TRY(json_row(job, column, at));
        TRY(rows_yield(&job->reader));
        separator = ", ";
    }
    output_text("]");
    return KVK_OK;
}

static kvk_status json_fixed_field(dump *job, const char *name, int64_t position)
{
    output_format("\"%s\": ", name);
    for (size_t i = 0; i < job->column_count; i++)
        if (strcmp(job->columns[i].name, name) == 0)
            return json_rows(job, &job->columns[i], position);
    output_text("null");
    return KVK_OK;
}

static bool json_name_is_taken(const dump *job, const char *name, int64_t position)
{
    if (job->ids && strcmp(name, position == KVK_UNSET ? "tokens" : "token") == 0)
        return true;
    if (job->reader.words && strcmp(name, position == KVK_UNSET ? "texts" : "text") == 0)
        return true;
    if (position != KVK_UNSET)
        return strcmp(name, "position") == 0;
    return strcmp(name, "positions") == 0 || strcmp(name, "seq_len") == 0;
}

static kvk_status json_tensors(dump *job, int64_t position)
{
    TRY(json_fixed_field(job, "keys", position));
    output_text(", ");
    TRY(json_fixed_field(job, "values", position));
    for (size_t i = 0; i < job->column_count; i++) {
        const char *name = job->columns[i].name;
        if (strcmp(name, "keys") == 0 || strcmp(name, "values") == 0)
            continue;
        output_format(", \"%s%s\": ", json_name_is_taken(job, name, position) ? "tensor." : "",
                      name);
        TRY(json_rows(job, &job->columns[i], position));
    }
    return KVK_OK;
}

static kvk_status json_line(dump *job, int64_t position)
{
    output_format("{\"position\": %" PRId64 ", ", position);
    if (job->ids) {
        TRY(print_id(job, "\"token\": ", 0, position));
        if (job->reader.words)
            TRY(print_text(job, ", \"text\": ", position));
        output_text(", ");
    }
    TRY(json_tensors(job, position));
    output_text("}\n");
    return KVK_OK;
}

static kvk_status json_tokens(dump *job, bool as_text)
{
    output_text(as_text ? ", \"texts\": [" : ", \"tokens\": [");
    const char *separator = "";
    for (int64_t at = seek(job, 0); at != KVK_UNSET; at = seek(job, at + 1)) {
        TRY(as_text ? print_text(job, separator, at) : print_id(job, separator, 0, at));
        separator = ", ";
        TRY(rows_yield(&job->reader));
    }
    output_text("]");
    return KVK_OK;
}

static kvk_status json_whole(dump *job)
{
    output_text("{");
    TRY(json_tensors(job, KVK_UNSET));
    if (job->ids)
        TRY(json_tokens(job, false));
    if (job->reader.words)
        TRY(json_tokens(job, true));
    output_text(", \"positions\": [");
    const char *separator = "";
    for (int64_t at = seek(job, 0); at != KVK_UNSET; at = seek(job, at + 1)) {
        output_format("%s%" PRId64, separator, at);
        separator = ", ";
        TRY(rows_yield(&job->reader));
    }
    output_format("], \"seq_len\": %" PRId64 "}\n", job->seq_len);
    return KVK_OK;
}

/* ---- CSV and the table: a line for each position ---- */

kvk_status dump_line(dump *job, int64_t position)
{
    if (job->form == DUMP_JSON)
        return json_line(job, position);
    bool csv = job->form == DUMP_CSV;
    output_format("%*" PRId64, csv ? 0 : (int)strlen(POSITION_HEADING), position);
    if (job->ids)
        TRY(print_id(job, csv ? "," : " | ", csv ? 0 : strlen(ID_HEADING), position));
    if (job->reader.words)
        TRY(print_text(job, csv ? "," : " | ", position));
    for (size_t i = 0; i < job->column_count; i++) {
        output_text(csv ? "," : " | ");
        TRY(print_row(job, &job->columns[i], position, csv ? &CSV_STYLE : &TABLE_STYLE));
    }
    output_text("\n");
    return KVK_OK;
}

static void csv_heading(const dump *job)
{
    for (size_t i = 0; i < job->column_count; i++) {
        const dump_column *column = &job->columns[i];
        if (KVK_IS_OPAQUE(column->dtype)) {
            output_format(",%s", column->name);
            continue;
        }
        for (size_t element = 0; element < column->count; element++)
            output_format(",%s_%zu", column->name, column->first + element);
    }
}

static kvk_status measure(dump *job, dump_column *column)
{
    size_t seen = 0;
    for (int64_t at = seek(job, 0); at != KVK_UNSET && seen < MEASURED_NUMBERS;
         at = seek(job, at + 1)) {
        const unsigned char *row = NULL;
        TRY(rows_get(&job->reader, column->tensor, column->row_bytes, at, &row));
        for (size_t i = 0; i < column->count; i++, seen++) {
            size_t length = strlen(number_format(column->dtype, row, column->first + i).text);
            column->width = length > column->width ? length : column->width;
        }
    }
    return KVK_OK;
}

static size_t span(const dump_column *column)
{
    size_t gap = strlen(TABLE_STYLE.separator);
    return KVK_IS_OPAQUE(column->dtype) ? 2 * column->count
                                        : column->count * (column->width + gap) - gap;
}

static kvk_status print_heading(dump *job, dump_column *column, bool last)
{
    size_t length = strlen(column->name);
    if (!KVK_IS_OPAQUE(column->dtype)) {
        TRY(measure(job, column));
        while (span(column) < length)
            column->width++;
    }
    output_format(" | %s", column->name);
    if (!last && span(column) > length)
        output_spaces(span(column) - length);
    return KVK_OK;
}

static kvk_status print_text_heading(dump *job)
{
    if (job->form == DUMP_TABLE && job->column_count > 0)
        job->text_width = MIN_TEXT_WIDTH;
    int64_t at = seek(job, 0);
    for (size_t seen = 0; job->text_width && at != KVK_UNSET && seen < ID_RUN; seen++) {
        json_t *text = NULL;
        TRY(rows_get_text(&job->reader, at, &text));
        char *quoted = token_quoted(json_string_value(text));
        if (text_width(quoted) > job->text_width && text_width(quoted) <= MAX_TEXT_WIDTH)
            job->text_width = text_width(quoted);
        free(quoted);
        at = seek(job, at + 1);
    }
    output_format("%s%-*s", job->form == DUMP_CSV ? "," : " | ", (int)job->text_width,
                  TEXT_HEADING);
    return KVK_OK;
}

kvk_status dump_heading(dump *job)
{
    if (job->form == DUMP_JSON)
        return KVK_OK;
    output_text(POSITION_HEADING);
    if (job->ids && job->form == DUMP_CSV)
        output_text(",token");
    else if (job->ids)
        output_format(" | %s", ID_HEADING);
    if (job->reader.words)
        TRY(print_text_heading(job));
    if (job->form == DUMP_CSV)
        csv_heading(job);
    else
        for (size_t i = 0; i < job->column_count; i++)
            TRY(print_heading(job, &job->columns[i], i + 1 == job->column_count));
    output_text("\n");
    return KVK_OK;
}

kvk_status dump_all(dump *job)
{
    if (job->form == DUMP_JSON)
        return json_whole(job);
    TRY(dump_heading(job));
    for (int64_t at = seek(job, 0); at != KVK_UNSET; at = seek(job, at + 1)) {
        TRY(dump_line(job, at));
        TRY(rows_yield(&job->reader));
    }
    return KVK_OK;
}

#include "dump_print.h"

#include "command.h"
#include "number.h"
#include "output.h"
#include "progress.h"

#include <inttypes.h>

/* The table's widths come from this many numbers of each tensor. */
enum {
    MEASURED_NUMBERS = 1 << 15
};

typedef struct style {
    const char *separator;
    const char *quote; /* around what is not a JSON number */
} style;

static const style JSON_STYLE = {", ", "\""};
static const style CSV_STYLE = {",", ""};
static const style TABLE_STYLE = {"  ", ""};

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
    TRY(progress_step(job->bytes_done, job->bytes_total));
    return rows_yield(&job->reader);
}

/* ---- JSON: written piece by piece, since a jansson value would hold it all ---- */

static kvk_status json_rows(dump *job, const dump_column *column)
{
    bool hex = KVK_IS_OPAQUE(column->dtype);
    const char *separator = "";
    output_text("[");
    for (int64_t at = seek(job, 0); at != KVK_UNSET; at = seek(job, at + 1)) {
        output_text(separator);
        output_text(hex ? "" : "[");
        TRY(print_row(job, column, at, &JSON_STYLE));
        output_text(hex ? "" : "]");
        separator = ", ";
    }
    output_text("]");
    return KVK_OK;
}

static kvk_status json_fixed_field(dump *job, const char *name)
{
    output_format("\"%s\": ", name);
    for (size_t i = 0; i < job->column_count; i++)
        if (strcmp(job->columns[i].name, name) == 0)
            return json_rows(job, &job->columns[i]);
    output_text("null");
    return KVK_OK;
}

static kvk_status json_other_fields(dump *job)
{
    for (size_t i = 0; i < job->column_count; i++) {
        const char *name = job->columns[i].name;
        if (strcmp(name, "keys") == 0 || strcmp(name, "values") == 0)
            continue;
        bool taken = strcmp(name, "positions") == 0 || strcmp(name, "seq_len") == 0;
        output_format(", \"%s%s\": ", taken ? "tensor." : "", name);
        TRY(json_rows(job, &job->columns[i]));
    }
    return KVK_OK;
}

kvk_status dump_json(dump *job)
{
    output_text("{");
    TRY(json_fixed_field(job, "keys"));
    output_text(", ");
    TRY(json_fixed_field(job, "values"));
    TRY(json_other_fields(job));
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

static kvk_status print_lines(dump *job, int position_width, const char *between, const style *form)
{
    for (int64_t at = seek(job, 0); at != KVK_UNSET; at = seek(job, at + 1)) {
        output_format("%*" PRId64, position_width, at);
        for (size_t i = 0; i < job->column_count; i++) {
            output_text(between);
            TRY(print_row(job, &job->columns[i], at, form));
        }
        output_text("\n");
    }
    return KVK_OK;
}

kvk_status dump_csv(dump *job)
{
    output_text("position");
    for (size_t i = 0; i < job->column_count; i++) {
        const dump_column *column = &job->columns[i];
        if (KVK_IS_OPAQUE(column->dtype)) {
            output_format(",%s", column->name);
            continue;
        }
        for (size_t element = 0; element < column->count; element++)
            output_format(",%s_%zu", column->name, column->first + element);
    }
    output_text("\n");
    return print_lines(job, 0, ",", &CSV_STYLE);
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

kvk_status dump_table(dump *job)
{
    static const char heading[] = "position";
    output_text(heading);
    for (size_t i = 0; i < job->column_count; i++)
        TRY(print_heading(job, &job->columns[i], i + 1 == job->column_count));
    output_text("\n");
    return print_lines(job, (int)strlen(heading), " | ", &TABLE_STYLE);
}

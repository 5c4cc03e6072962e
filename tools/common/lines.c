#include "common/lines.h"

#include "common/command.h"
#include "common/memory.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <sys/stat.h>

static const char UTF8_MARK[] = "\xef\xbb\xbf";

kvk_status lines_open(lines *input, const char *path)
{
    bool named = path && strcmp(path, "-") != 0;
    *input =
        (lines){.file = named ? fopen(path, "rb") : stdin, .name = named ? path : "standard input"};
    if (!input->file)
        return kvk_fail(KVK_IO, "cannot open %s: %s", path, strerror(errno));
    struct stat about;
    if (fstat(fileno(input->file), &about) == 0 && S_ISREG(about.st_mode))
        input->file_bytes = (uint64_t)about.st_size;
    /* Pages that no line reaches are never touched. */
    input->buffer = must(malloc(MAX_LINE_BYTES + 1));
    return KVK_OK;
}

void lines_close(lines *input)
{
    if (input->file != stdin)
        fclose(input->file);
    free(input->buffer);
}

/* getline() would take all the memory there is for a file with no newline. */
static kvk_status read_line(lines *input)
{
    size_t length = 0;
    int byte = 0;
    input->number++;
    while ((byte = getc_unlocked(input->file)) != EOF && byte != '\n') {
        if (length == MAX_LINE_BYTES)
            return lines_blame(input, kvk_fail(KVK_LIMIT, "it is longer than the limit of %d MiB",
                                               MAX_LINE_BYTES >> 20));
        input->buffer[length++] = (char)byte;
    }
    if (ferror(input->file) && errno == EINTR)
        return kvk_fail(KVK_CANCELLED, "cancelled");
    if (ferror(input->file))
        return kvk_fail(KVK_IO, "cannot read %s: %s", input->name, strerror(errno));
    input->buffer[length] = '\0';
    input->bytes_read += length + 1;
    input->text = input->buffer;
    input->length = length;
    return KVK_OK;
}

/* On any line, because files that were joined keep their marks. */
static kvk_status skip_byte_order_mark(lines *input)
{
    if (strncmp(input->text, "\xff\xfe", 2) == 0 || strncmp(input->text, "\xfe\xff", 2) == 0)
        return kvk_fail(KVK_INVALID, "%s is UTF-16 text; save it as UTF-8", input->name);
    if (strncmp(input->text, UTF8_MARK, strlen(UTF8_MARK)) == 0) {
        input->text += strlen(UTF8_MARK);
        input->length -= strlen(UTF8_MARK);
    }
    return KVK_OK;
}

kvk_status lines_next(lines *input)
{
    while (!feof(input->file)) {
        TRY(read_line(input));
        TRY(skip_byte_order_mark(input));
        if (strspn(input->text, " \t\r") < input->length)
            return KVK_OK;
    }
    input->text = NULL;
    return KVK_OK;
}

kvk_status lines_read_all(lines *input)
{
    input->length = fread(input->buffer, 1, MAX_LINE_BYTES + 1, input->file);
    if (ferror(input->file))
        return kvk_fail(KVK_IO, "cannot read %s: %s", input->name, strerror(errno));
    if (input->length > MAX_LINE_BYTES)
        return kvk_fail(KVK_LIMIT, "%s is longer than the limit of %d MiB", input->name,
                        MAX_LINE_BYTES >> 20);
    input->buffer[input->length] = '\0';
    input->text = input->buffer;
    return skip_byte_order_mark(input);
}

kvk_status lines_blame(const lines *input, kvk_status status)
{
    if (status == KVK_OK)
        return status;
    return kvk_fail(status, "%s line %" PRIu64 ": %s", input->name, input->number, kvk_error());
}

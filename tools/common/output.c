#include "common/output.h"

#include "common/memory.h"
#include "common/text.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static struct {
    char *bytes;
    size_t size, capacity;
} pending;

static bool reader_left;

bool output_occupy_descriptors(void)
{
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        if (fcntl(fd, F_GETFD) < 0 &&
            open("/dev/null", fd == STDIN_FILENO ? O_WRONLY : O_RDONLY) != fd)
            return false;
    return true;
}

static char *extend(size_t count)
{
    if (pending.capacity - pending.size <= count) {
        pending.capacity = 2 * (pending.size + count) + 1;
        pending.bytes = must(realloc(pending.bytes, pending.capacity));
    }
    pending.size += count;
    return pending.bytes + pending.size - count;
}

static int add_bytes(const char *bytes, size_t count, void *unused)
{
    (void)unused;
    memcpy(extend(count), bytes, count);
    return 0;
}

void output_text(const char *text)
{
    add_bytes(text, strlen(text), NULL);
}

void output_bytes(const char *bytes, size_t count)
{
    add_bytes(bytes, count, NULL);
}

void output_spaces(size_t count)
{
    memset(extend(count), ' ', count);
}

void output_format(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    char *text = NULL;
    int length = vasprintf(&text, format, arguments);
    va_end(arguments);
    output_text(must(length < 0 ? NULL : text));
    free(text);
}

void output_escaped(const char *text)
{
    char *escaped = text_escape(text);
    output_text(escaped);
    free(escaped);
}

void output_json(json_t *value)
{
    /* JSON's own escapes leave out the C1 controls and the reordering marks. */
    size_t flags = isatty(STDOUT_FILENO) ? JSON_ENSURE_ASCII : 0;
    json_dump_callback(value, add_bytes, NULL, flags);
    json_decref(value);
    output_text("\n");
}

void output_names(const char *verb, const char *const *names, size_t count, bool json)
{
    if (json) {
        json_t *array = json_array();
        for (size_t i = 0; i < count; i++)
            json_array_append_new(array, text_json(names[i]));
        output_json(json_pack("{so}", verb, array));
        return;
    }
    for (size_t i = 0; i < count; i++) {
        output_format("%s ", verb);
        output_escaped(names[i]);
        output_text("\n");
    }
}

size_t output_pending(void)
{
    return pending.size;
}

void output_discard(void)
{
    pending.size = 0;
}

static kvk_status cannot_write(int error)
{
    reader_left = error == EPIPE;
    return kvk_fail(KVK_IO, "cannot write to standard output: %s", strerror(error));
}

kvk_status output_flush(void)
{
    size_t size = pending.size;
    pending.size = 0;
    for (size_t done = 0; done < size;) {
        ssize_t written = write(STDOUT_FILENO, pending.bytes + done, size - done);
        if (written < 0)
            return cannot_write(errno);
        done += (size_t)written;
    }
    return KVK_OK;
}

kvk_status output_check_reader(void)
{
    struct pollfd target = {.fd = STDOUT_FILENO};
    bool closed = poll(&target, 1, 0) > 0 && target.revents & (POLLERR | POLLHUP);
    return closed ? cannot_write(EPIPE) : KVK_OK;
}

bool output_reader_left(void)
{
    return reader_left;
}

void output_message(const char *message)
{
    char *escaped = text_escape(message);
    fprintf(stderr, "kvkeep: %s\n", escaped);
    free(escaped);
}

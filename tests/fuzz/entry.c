#include "fuzz.h"

#include "support/files.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

void abort_at(const char *file, int line, const char *condition)
{
    fprintf(stderr, "%s:%d: not true: %s\nThe last error was: %s\n", file, line, condition,
            kvk_error());
    abort();
}

void add_seed(const void *data, size_t size)
{
    static int count;
    char path[32];
    snprintf(path, sizeof path, SEEDS "/%d", count++);
    write_file(path, data, size);
}

input take_bytes(input *from, size_t at_most)
{
    input taken = {from->data, at_most < from->size ? at_most : from->size};
    *from = (input){from->data + taken.size, from->size - taken.size};
    return taken;
}

size_t take_number(input *from, size_t bytes)
{
    input taken = take_bytes(from, bytes);
    size_t number = 0;
    while (taken.size > 0)
        number = number << 8U | taken.data[--taken.size];
    return number;
}

/* NOLINTNEXTLINE(readability-non-const-parameter): libFuzzer's signature */
int LLVMFuzzerInitialize(int *argc, char ***argv)
{
    (void)argc;
    (void)argv;
    require(mkdir(SEEDS, 0700) == 0);
    fuzz_prepare();
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    fuzz_input(data, size);
    return 0;
}

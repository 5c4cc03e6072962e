/* What a fuzz target is. It works in the current directory, which is its own. */
#ifndef TESTS_FUZZ_FUZZ_H
#define TESTS_FUZZ_FUZZ_H

#include <kvkeep.h>

#define SEEDS "seeds"

/* Each target defines these two. The first runs once, and calls add_seed(). The second returns
 * whether the input got past the parser, which shows that the seeds still do. */
void fuzz_prepare(void);
bool fuzz_input(const uint8_t *data, size_t size);

void add_seed(const void *data, size_t size);

/* Check's assertions need its runner, and libFuzzer wants an abort. */
#define require(condition) ((condition) ? (void)0 : abort_at(__FILE__, __LINE__, #condition))
#define require_ok(call) require((call) == KVK_OK)
_Noreturn void abort_at(const char *file, int line, const char *condition);

/* Reads from the front of an input, and gives zeros after its end. */
typedef struct input {
    const uint8_t *data;
    size_t size;
} input;

input take_bytes(input *from, size_t at_most);
size_t take_number(input *from, size_t bytes); /* little-endian */

int LLVMFuzzerInitialize(int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

#endif

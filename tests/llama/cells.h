/* What llama.cpp's cache holds, read without kvkeep. */
#ifndef TESTS_LLAMA_CELLS_H
#define TESTS_LLAMA_CELLS_H

#include "llama/engine.h"

/* A hash of all that a sequence's next token can see: each cell's position and rows, and any
 * recurrent state. Where the cells lie, and whether V is transposed, make no difference. */
uint64_t cells_digest(const engine *running, llama_seq_id sequence);

/* The sequence has no cell and no state. */
bool cells_are_empty(const engine *running, llama_seq_id sequence);

#endif

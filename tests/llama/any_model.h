/* A tiny model of any architecture. llama.cpp says which tensors it has, and they are random. */
#ifndef TESTS_LLAMA_ANY_MODEL_H
#define TESTS_LLAMA_ANY_MODEL_H

enum {
    ANY_VOCABULARY = 96
};

/* `keys` change and add to those that most architectures need. They are words of the form
 * KEY=VALUE, without the architecture's name. A value is 1, 1.0, true, false, a list such as [1,2],
 * one of 64-bit numbers such as {1,2}, or nothing, which removes the key. */
void write_any_model(const char *path, const char *name, const char *keys);

#endif

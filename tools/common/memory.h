/* Out of memory, the tool exits. That is as safe for a store as a kill. */
#ifndef TOOL_COMMON_MEMORY_H
#define TOOL_COMMON_MEMORY_H

/* Makes jansson's allocations behave the same way. */
void memory_init(void);

void *must(void *allocated) __attribute__((returns_nonnull));

/* For free(). */
char *formatted(const char *format, ...) __attribute__((format(printf, 1, 2), returns_nonnull));

#endif

/* Files as llama.cpp writes them, made without it and without the code under test. */
#ifndef TESTS_FORMATS_LLAMA_FILES_H
#define TESTS_FORMATS_LLAMA_FILES_H

#include <stdbool.h>
#include <stdint.h>

typedef struct slot_plan {
    int32_t tokens;
    int32_t unlisted;                  /* the list is so much shorter; below 0, longer */
    uint32_t full, sliding, recurrent; /* layers of each kind */
    int32_t window_cells;              /* 0 for all */
    int32_t turn;                      /* the cells are rotated by so many places */
    int32_t window_turn;               /* those of the window by so many more */
    uint32_t width;                    /* of a row, in elements; 0 for 64 */
    uint32_t streams, stream;          /* 0 streams are 1 */
    uint32_t salt;
    bool latent, transposed, quantised, three_coords, only_conv;

    uint32_t version;    /* of a slot; 0 for 2 */
    uint32_t rotation;   /* of the first section's keys */
    uint32_t indexed;    /* an indexer's layers */
    uint32_t embedded;   /* if not 0, this recurrent layer, counted from 1, has a third row */
    int32_t swapped;     /* if not 0, the first section has this cell before the one below it */
    int32_t image;       /* if not 0, the position of an image's token */
    int32_t image_cells; /* under M-RoPE, so many more cells have that position */
    int32_t unsaid;      /* so many ids of -1 end the list */
    bool packed, appended;
    bool finite;              /* all its numbers are */
    const char *architecture; /* makes it a prompt cache */
} slot_plan;

void write_slot(const char *path, slot_plan plan);

/* Byte `byte` of a row. Tensors are counted from 0 within their section. */
uint8_t slot_byte(uint32_t salt, uint32_t section, uint32_t tensor, int32_t position,
                  uint32_t byte);

/* Each line of `keys` is KEY=NUMBER, KEY=[NUMBER NUMBER ...] or KEY='TEXT. The file has one
 * tensor. */
void write_gguf(const char *path, const char *keys);

#endif

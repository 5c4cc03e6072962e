#include "llama_files.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static FILE *out;

static void begin(const char *path)
{
    if (!(out = fopen(path, "wb")))
        abort();
}

static void end(void)
{
    if (fclose(out) != 0)
        abort();
}

static void put32(int64_t number)
{
    uint32_t word = (uint32_t)number;
    fwrite(&word, sizeof word, 1, out);
}

static void put64(uint64_t number)
{
    fwrite(&number, sizeof number, 1, out);
}

uint8_t slot_byte(uint32_t salt, uint32_t section, uint32_t tensor, int32_t position, uint32_t byte)
{
    uint32_t mixed =
        (((salt * 3 + section) * 67 + tensor) * 8191 + (uint32_t)position) * 4099 + byte;
    return (uint8_t)((mixed * 2654435761U) >> 24U);
}

enum {
    FULL,
    SLIDING,
    RECURRENT,
    INDEXER
};

static int32_t position_of(const slot_plan *plan, uint32_t section, int32_t cells, int32_t cell)
{
    if (section != SLIDING && plan->swapped && (cell == plan->swapped || cell == plan->swapped - 1))
        cell = 2 * plan->swapped - 1 - cell;
    int32_t turn = plan->turn + (section == SLIDING ? plan->window_turn : 0);
    int32_t position = plan->tokens - cells + (cell + turn) % cells;
    bool in_image = position > plan->image && position <= plan->image + plan->image_cells;
    return in_image ? plan->image : position;
}

static int32_t id_at(const slot_plan *plan, int32_t position)
{
    return plan->image && position == plan->image ? -1 : 1000 + position;
}

static void put_byte(const slot_plan *plan, uint32_t section, uint32_t tensor, int32_t position,
                     uint32_t byte)
{
    uint8_t value = slot_byte(plan->salt, section, tensor, position, byte);
    putc(plan->finite ? value & 0xbf : value, out);
}

static void put_tensor(const slot_plan *plan, uint32_t section, uint32_t tensor, int32_t cells,
                       bool transposed)
{
    uint32_t row = plan->quantised ? plan->width / 32 * 34 : plan->width * 2;
    uint32_t piece = transposed ? 2 : row;
    put32(plan->quantised ? 8 : 1);
    if (transposed) {
        put32(piece);
        put32(plan->width);
    } else {
        put64(row);
    }
    for (uint32_t first = 0; first < row; first += piece)
        for (int32_t cell = 0; cell < cells; cell++)
            for (uint32_t byte = first; byte < first + piece; byte++)
                put_byte(plan, section, tensor, position_of(plan, section, cells, cell), byte);
}

static void put_attention(const slot_plan *plan, uint32_t section, uint32_t layers, int32_t cells)
{
    bool beside_state = section == INDEXER && plan->recurrent > 0;
    bool extended = plan->three_coords && (!beside_state || plan->embedded);
    put32(plan->streams);
    for (uint32_t i = 0; i < plan->stream; i++)
        put32(0);
    put32(cells);
    for (int32_t cell = 0; cell < cells; cell++) {
        int32_t position = position_of(plan, section, cells, cell);
        put32(position);
        put32(1);
        for (int32_t axis = 1; extended && axis < 3; axis++)
            put32(position + 100 * axis);
        if (extended && plan->version >= 3)
            put32(id_at(plan, position));
        put32(plan->stream);
    }
    put32(plan->transposed);
    put32(layers);
    if (plan->version >= 4) {
        put32(section == FULL ? plan->rotation : section == INDEXER ? 128 : 0);
        put32(0);
    }
    for (uint32_t i = 0; i < layers * (plan->latent || beside_state ? 1 : 2); i++)
        put_tensor(plan, section, i, cells, plan->transposed && i >= layers);
    for (uint32_t i = plan->stream + 1; i < plan->streams; i++)
        put32(0);
}

static void put_state_row(const slot_plan *plan, uint32_t tensor, uint32_t bytes)
{
    put64(bytes);
    for (uint32_t byte = 0; byte < bytes; byte++)
        put_byte(plan, RECURRENT, tensor, plan->tokens, byte);
}

static void put_recurrent(const slot_plan *plan)
{
    put32(1);
    put32(plan->tokens - 1);
    put32(plan->architecture != NULL);
    if (plan->architecture)
        put32(0);
    put32(0);
    put32(plan->full + plan->sliding + plan->recurrent);
    for (uint32_t i = 0; i < 2 * plan->recurrent; i++) {
        put32(0);
        put_state_row(plan, i, i < plan->recurrent ? 48 : 128 * !plan->only_conv);
        if (i + 1 == plan->embedded)
            put_state_row(plan, 50, 24);
    }
}

static void put_tokens(const slot_plan *plan)
{
    int32_t listed = plan->tokens - plan->unlisted, count = listed + plan->unsaid;
    /* An image is its start, the bytes of its description, and those. */
    const int32_t media[] = {plan->image > 0, plan->image, 4, 77};
    int32_t media_words = plan->image ? 4 : 1;
    if (plan->packed) {
        put32(3 + count + media_words);
        put32(-1);
        put32(1);
    }
    put32(count);
    for (int32_t i = 0; i < count; i++)
        put32(i < listed ? id_at(plan, i) : -1);
    for (int32_t i = 0; plan->packed && i < media_words; i++)
        put32(media[i]);
}

static void put_text(const char *text, size_t length)
{
    put64(length);
    fwrite(text, 1, length, out);
}

static void put_appendices(void)
{
    fputs("SCKP", out);
    put32(1);
    put32(2);
    for (int checkpoint = 0; checkpoint < 2; checkpoint++) {
        put64(3);
        put32(0);
        put32(2);
        put_text("a state", 7);
        put_text("", 0);
        put_text("", 0);
    }
    fputs("SDFT", out);
    put32(1);
    put_text("a draft's", 9);
    put_text("", 0);
}

void write_slot(const char *path, slot_plan plan)
{
    plan.width = plan.width ? plan.width : 64;
    plan.streams = plan.streams ? plan.streams : 1;
    begin(path);
    fputs(plan.architecture ? "nsgg" : "qsgg", out);
    put32((plan.version ? plan.version : 2) + (plan.architecture ? 7 : 0));
    put_tokens(&plan);
    if (plan.architecture) {
        put32((int64_t)strlen(plan.architecture));
        fputs(plan.architecture, out);
    }
    if (plan.full + plan.sliding > 0)
        put_attention(&plan, FULL, plan.full, plan.tokens);
    if (plan.indexed > 0 && plan.recurrent == 0)
        put_attention(&plan, INDEXER, plan.indexed, plan.tokens);
    if (plan.sliding > 0)
        put_attention(&plan, SLIDING, plan.sliding,
                      plan.window_cells ? plan.window_cells : plan.tokens);
    if (plan.recurrent > 0)
        put_recurrent(&plan);
    if (plan.indexed > 0 && plan.recurrent > 0)
        put_attention(&plan, INDEXER, plan.indexed, plan.tokens);
    if (plan.appended)
        put_appendices();
    end();
}

static size_t count_of(const char *text, size_t length, char wanted)
{
    size_t count = 0;
    for (size_t i = 0; i < length; i++)
        count += text[i] == wanted;
    return count;
}

static void put_value(const char *value, size_t length)
{
    if (*value == '\'') {
        put32(8);
        put_text(value + 1, length - 1);
        return;
    }
    size_t count = 1 + count_of(value, length, ' ');
    if (*value == '[')
        put32(9);
    put32(5);
    if (*value == '[')
        put64(count);
    for (char *next = (char *)value + (*value == '['); count > 0; count--)
        put32(strtol(next, &next, 10));
}

void write_gguf(const char *path, const char *keys)
{
    begin(path);
    fputs("GGUF", out);
    put32(3);
    put64(1);
    put64(1 + count_of(keys, strlen(keys), '\n'));
    for (const char *line = keys; *line != '\0'; line += *line == '\n') {
        size_t key = strcspn(line, "="), length = strcspn(line, "\n");
        put_text(line, key);
        put_value(line + key + 1, length - key - 1);
        line += length;
    }
    put_text("weights", 7);
    put32(1);
    put64(16);
    put32(0);
    put64(0);
    while (ftell(out) % 32 != 0)
        putc(0, out);
    for (int i = 0; i < 16; i++)
        put32(i);
    end();
}

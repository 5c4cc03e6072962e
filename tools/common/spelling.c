#include "common/spelling.h"

#include "base/arguments.h"
#include "common/memory.h"

#include <ctype.h>
#include <stdlib.h>

static bool take_mark(token_bytes *rest, const char *mark)
{
    size_t size = mark ? strlen(mark) : 0;
    if (size == 0 || size > rest->size || memcmp(rest->data, mark, size) != 0)
        return false;
    *rest = (token_bytes){rest->data + size, rest->size - size};
    return true;
}

static bool take_last_mark(token_bytes *rest, const char *mark)
{
    size_t size = mark ? strlen(mark) : 0;
    if (size == 0 || size > rest->size || memcmp(rest->data + rest->size - size, mark, size) != 0)
        return false;
    rest->size -= size;
    return true;
}

/* Takes a mark, two hexadecimal digits, and any further mark. */
static bool take_hex(token_bytes *rest, const char *before, const char *after, char *byte)
{
    token_bytes ahead = *rest;
    if (!take_mark(&ahead, before) || ahead.size < 2)
        return false;
    char digits[] = {ahead.data[0], ahead.data[1], '\0'};
    ahead = (token_bytes){ahead.data + 2, ahead.size - 2};
    if (!isxdigit((unsigned char)digits[0]) || !isxdigit((unsigned char)digits[1]) ||
        (after && !(take_mark(&ahead, after) && ahead.size == 0)))
        return false;
    *byte = (char)strtol(digits, NULL, 16);
    *rest = ahead;
    return true;
}

/* Bytes that Latin-1 can print stand for themselves, and the other 68 follow U+00FF in order. */
static int byte_of(uint32_t character)
{
    if (character < 0x100)
        return character > ' ' && (character < 0x7f || character > 0xa0) && character != 0xad
                   ? (int)character
                   : -1;
    int index = (int)character - 0x100;
    if (index <= ' ')
        return index;
    if (index < 67)
        return 0x7f + index - (' ' + 1);
    return index == 67 ? 0xad : -1;
}

/* False if the token has another character, and so is plain text. */
static bool undo_byte_level(token_bytes token, char *out, size_t *size)
{
    size_t used = *size;
    for (size_t at = 0, length = 0; at < token.size; at += length) {
        uint32_t character = 0;
        length = utf8_character(token.data + at, &character);
        if (length == 0 || byte_of(character) < 0)
            return false;
        out[used++] = (char)byte_of(character);
    }
    *size = used;
    return true;
}

static char take_byte(const spelling *rules, token_kind kind, token_bytes *rest)
{
    static const char letters[] = "nrt", controls[] = "\n\r\t";
    char byte = 0;
    bool backslashes = rules->backslashes && kind == TOKEN_LEARNT;
    if (take_mark(rest, rules->zero) || (backslashes && take_hex(rest, "\\x", NULL, &byte)))
        return byte;
    if (kind != TOKEN_SPECIAL && take_mark(rest, rules->space))
        return ' ';
    bool escaped = backslashes && rest->size > 1 && take_mark(rest, "\\");
    byte = *rest->data++;
    rest->size--;
    const char *letter = escaped ? memchr(letters, byte, sizeof letters - 1) : NULL;
    return *(letter ? &controls[letter - letters] : &byte);
}

token_bytes spelling_undo(const spelling *rules, token_kind kind, token_bytes token, arena *memory)
{
    /* There may be a space before it, and a zero byte follows it. */
    char *out = must(arena_alloc(memory, token.size + 2, 1));
    size_t size = 0;
    /* Some vocabularies list their byte tokens among the added or special ones. */
    if (rules->byte_tokens && take_hex(&token, "<0x", ">", out))
        return (token_bytes){out, 1};
    if (rules->words && kind != TOKEN_SPECIAL && !take_mark(&token, rules->continues))
        out[size++] = ' ';
    bool ends_word = kind == TOKEN_LEARNT && take_last_mark(&token, rules->word_end);
    if (!(rules->byte_level && kind == TOKEN_LEARNT && undo_byte_level(token, out, &size)))
        while (token.size > 0)
            out[size++] = take_byte(rules, kind, &token);
    if (ends_word)
        out[size++] = ' ';
    out[size] = '\0';
    return (token_bytes){out, size};
}

#include "common/text.h"

#include "base/arguments.h"
#include "common/memory.h"

#include <locale.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <wchar.h>
#include <wctype.h>

/* The longest spelling of one byte, \xff. Longer characters gain less. */
enum {
    ESCAPE_GROWTH = 4
};

void text_init(void)
{
    /* Names are UTF-8 whatever the user's locale. Without this one, all that is
     * not ASCII is escaped. LC_NUMERIC stays "C". */
    setlocale(LC_CTYPE, "C.UTF-8");
}

/* The length of the next character, or 0 if it is not valid. */
static size_t next_character(const char *text, wchar_t *character)
{
    mbstate_t state = {0};
    size_t length = mbrtowc(character, text, strnlen(text, MB_CUR_MAX), &state);
    return length <= MB_CUR_MAX ? length : 0;
}

/* These count as printable, but make a terminal show text in another order. */
static bool reorders(wchar_t c)
{
    return c == 0x61c || c == 0x200e || c == 0x200f || (c >= 0x202a && c <= 0x202e) ||
           (c >= 0x2066 && c <= 0x2069);
}

static int spell(char *out, size_t room, const char *text, size_t length, wchar_t character)
{
    static const char controls[] = "\n\r\t";
    const char *control = strchr(controls, *text);
    if (control)
        return snprintf(out, room, "\\%c", "nrt"[control - controls]);
    if (length <= 1)
        return snprintf(out, room, "\\x%02x", (unsigned char)*text);
    return snprintf(out, room, character > 0xffff ? "\\U%08x" : "\\u%04x", (unsigned)character);
}

char *text_escape(const char *text)
{
    size_t room = strlen(text) * ESCAPE_GROWTH + 1;
    char *escaped = must(malloc(room));
    size_t used = 0;
    while (*text) {
        wchar_t character = 0;
        size_t length = next_character(text, &character);
        if (length && iswprint((wint_t)character) && !reorders(character)) {
            memcpy(escaped + used, text, length);
            used += length;
        } else {
            used += (size_t)spell(escaped + used, room - used, text, length, character);
        }
        text += length ? length : 1;
    }
    escaped[used] = '\0';
    return escaped;
}

size_t text_width(const char *escaped)
{
    size_t width = 0;
    wchar_t character = 0;
    for (size_t length = 0; (length = next_character(escaped, &character)); escaped += length)
        width += wcwidth(character) > 0 ? (size_t)wcwidth(character) : 0;
    return width;
}

int text_fitting(const char *text, int most)
{
    size_t length = strnlen(text, (size_t)most);
    while (length > 0 && ((unsigned char)text[length] & 0xc0) == 0x80)
        length--;
    return (int)length;
}

bool text_is_utf8(const char *text)
{
    uint32_t character = 0;
    for (size_t length = 1; *text && length > 0; text += length)
        length = utf8_character(text, &character);
    return *text == '\0';
}

json_t *text_json(const char *text)
{
    if (!text)
        return json_null();
    json_t *string = json_string(text);
    if (!string) {
        char *escaped = text_escape(text);
        string = json_string(escaped);
        free(escaped);
    }
    return string;
}

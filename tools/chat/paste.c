#include "paste.h"

#include "screen.h"

#include <stdio.h>
#include <unistd.h>
#include <wchar.h>

static bool ends_line(wchar_t character)
{
    return character == L'\r' || character == L'\n';
}

static unsigned char take_paste(EditLine *editor, int key)
{
    static const wchar_t closing[] = L"\033[201~";
    (void)key;
    size_t matched = 0;
    wchar_t next = 0, line_end = 0;
    while (closing[matched] != 0 && el_wgetc(editor, &next) == 1) {
        matched = next == closing[matched] ? matched + 1 : next == closing[0];
        /* The terminal's driver may have swapped the halves of a CRLF. */
        bool second_half = ends_line(next) && ends_line(line_end) && next != line_end;
        line_end = second_half ? 0 : next;
        if (!second_half)
            el_winsertstr(editor, (wchar_t[]){ends_line(next) ? L'\n' : next, 0});
    }
    el_wdeletestr(editor, (int)matched);
    return CC_REFRESH;
}

void paste_bind(EditLine *editor)
{
    /* The narrow call would leak its copies of these names. */
    el_wset(editor, EL_ADDFN, L"paste", L"Insert pasted text", take_paste);
    el_set(editor, EL_BIND, "\033[200~", "paste", NULL);
}

void paste_mark(bool on)
{
    if (!screen_takes_escapes(STDOUT_FILENO))
        return;
    fputs(on ? "\033[?2004h" : "\033[?2004l", stdout);
    fflush(stdout);
}

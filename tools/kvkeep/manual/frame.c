#include "kvkeep/manual/manual.h"

#include "common/output.h"

static const char MARK[] = "@COMMANDS@\n";

void frame_print(const unsigned char *frame, void (*fill)(void))
{
    const char *text = (const char *)frame, *mark = strstr(text, MARK), *line = mark;
    while (line[-1] != '\n')
        line--;
    output_bytes(text, (size_t)(line - text));
    fill();
    output_text(mark + strlen(MARK));
}

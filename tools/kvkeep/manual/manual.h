/* What is made from the table of commands, each printed into a frame with a @COMMANDS@ line. */
#ifndef TOOL_MANUAL_H
#define TOOL_MANUAL_H

void manual_print(void);
void completion_print(const unsigned char *frame);

/* Prints `frame`, and calls `fill` in place of that line. */
void frame_print(const unsigned char *frame, void (*fill)(void));

/* What a usage has before an operand: another program's command line goes after the options. */
const char *manual_before(const char *operand);

#endif

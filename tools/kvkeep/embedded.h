/* Text files that Embed.cmake builds into the tool. Each ends with a zero byte. */
#ifndef TOOL_EMBEDDED_H
#define TOOL_EMBEDDED_H

extern const unsigned char embedded_report[], embedded_manual[], embedded_bash[], embedded_zsh[];

#endif

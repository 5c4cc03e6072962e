# A script: writes the manual page OUTPUT from what the kvkeep-chat at PROGRAM prints for --help.

execute_process(COMMAND ${PROGRAM} --help OUTPUT_VARIABLE help COMMAND_ERROR_IS_FATAL ANY)
string(REPLACE "\\" "\\e" help "${help}")
string(REPLACE "-" "\\-" help "${help}")
if(NOT help MATCHES "^(.*)\n\nUsage: (.*)\n\nOptions:(\n.*)\n\nExit status: (.*)\n$")
  message(FATAL_ERROR "kvkeep-chat --help no longer has the parts that its manual page is made of")
endif()
set(description "${CMAKE_MATCH_1}")
set(usage "${CMAKE_MATCH_2}")
set(options "${CMAKE_MATCH_3}")
set(status "${CMAKE_MATCH_4}")
string(REGEX REPLACE "\n +" "\n" usage "${usage}")
string(REGEX REPLACE "\n  ([^ ]+ ?[^ ]*)  +" "\n.TP\n.B \\1\n" options "${options}")

file(WRITE ${OUTPUT} ".TH KVKEEP\\-CHAT 1 \"\" \"kvkeep\" \"User Commands\"
.SH NAME
kvkeep\\-chat \\- chat with a GGUF model, and keep its cache
.SH SYNOPSIS
.nf
${usage}
.fi
.SH DESCRIPTION
${description}
.SH OPTIONS${options}
.SH EXIT STATUS
${status}
.SH SEE ALSO
.BR kvkeep (1)
")

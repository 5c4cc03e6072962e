pkg_check_modules(EDIT QUIET IMPORTED_TARGET libedit)

# All but the terminal and the command line, so that the benchmark measures this very code.
set(borrowed dropped human memory output store suggest text values)
list(TRANSFORM borrowed REPLACE ".+" "../kvkeep/\\0.c")
add_library(kvkeep_chat_core STATIC EXCLUDE_FROM_ALL
  answer.c chat.c draft.c engine.c prompt.c transcript.c ${borrowed})
target_include_directories(kvkeep_chat_core PUBLIC . ../kvkeep)
target_link_libraries(kvkeep_chat_core PUBLIC kvkeep::llama kvkeep::kvkeep PkgConfig::JANSSON m)

if(NOT EDIT_FOUND)
  if(KVKEEP_LLAMA STREQUAL "ON")
    message(FATAL_ERROR "kvkeep-chat needs libedit; run tools/setup.sh build")
  endif()
  message(WARNING "Leaving out kvkeep-chat, which needs libedit; run tools/setup.sh build")
  return()
endif()

add_executable(kvkeep_chat
  actions.c home.c input.c main.c options.c screen.c sessions.c terminal.c
  ../kvkeep/arguments.c ../kvkeep/lines.c ../kvkeep/table.c)
set_target_properties(kvkeep_chat PROPERTIES OUTPUT_NAME kvkeep-chat)
target_link_libraries(kvkeep_chat PRIVATE kvkeep_chat_core PkgConfig::EDIT)

pkg_check_modules(EDIT QUIET IMPORTED_TARGET libedit)

# All but the terminal and the command line, so that the benchmark measures this very code.
add_library(kvkeep_chat_core STATIC EXCLUDE_FROM_ALL
  answer.c chat.c draft.c engine.c prompt.c transcript.c)
target_include_directories(kvkeep_chat_core PUBLIC .)
# A transcript can be read whichever libllama is loaded.
target_compile_definitions(kvkeep_chat_core PUBLIC KVK_LLAMA_NO_BUILD_CHECK)
target_link_libraries(kvkeep_chat_core PUBLIC kvkeep_tool_common kvkeep::llama)

if(NOT EDIT_FOUND)
  if(KVKEEP_LLAMA STREQUAL "ON")
    message(FATAL_ERROR "kvkeep-chat needs libedit; run tools/setup.sh build")
  endif()
  message(WARNING "Leaving out kvkeep-chat, which needs libedit; run tools/setup.sh build")
  return()
endif()

add_executable(kvkeep_chat
  actions.c home.c input.c main.c options.c paste.c screen.c sessions.c sharing.c terminal.c)
set_target_properties(kvkeep_chat PROPERTIES OUTPUT_NAME kvkeep-chat)
target_link_libraries(kvkeep_chat PRIVATE kvkeep_chat_core PkgConfig::EDIT)
if(with_remote)
  target_compile_definitions(kvkeep_chat PRIVATE KVKEEP_REMOTE)
  target_link_libraries(kvkeep_chat PRIVATE kvkeep::remote)
  # llama.cpp's prefix may have a libcurl of its own, which the linker would try first.
  if(NOT APPLE)
    target_link_options(kvkeep_chat PRIVATE LINKER:-rpath-link,${CURL_LIBDIR})
  endif()
endif()

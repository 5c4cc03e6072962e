# What the tool and the chat have in common: command lines, and text for people.
file(GLOB sources CONFIGURE_DEPENDS *.c)
add_library(kvkeep_tool_common STATIC ${sources} $<TARGET_OBJECTS:kvkeep_base>
  $<TARGET_OBJECTS:kvkeep_ggml>)
target_include_directories(kvkeep_tool_common PUBLIC
  .. ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)

# A program chooses the shared or the static kvkeep itself.
target_link_libraries(kvkeep_tool_common PUBLIC PkgConfig::JANSSON Threads::Threads m)

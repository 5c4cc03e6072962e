file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
if(with_remote)
  list(FILTER sources EXCLUDE REGEX "/unshared\\.c$")
  set(remote_library kvkeep::remote)
else()
  list(FILTER sources EXCLUDE REGEX "/sharing\\.c$")
endif()
add_executable(kvkeep_serve_tool $<TARGET_OBJECTS:kvkeep_tool_objects> ../kvkeep/remote/delegate.c
  ${sources})
set_target_properties(kvkeep_serve_tool PROPERTIES
  OUTPUT_NAME kvkeep-serve RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tools/kvkeep)
target_link_libraries(kvkeep_serve_tool PRIVATE
  kvkeep_tool_common kvkeep_ggml PkgConfig::MICROHTTPD PkgConfig::SERVE_CURL PkgConfig::MD
  ${remote_library} kvkeep::formats)
add_dependencies(kvkeep_tool kvkeep_serve_tool)

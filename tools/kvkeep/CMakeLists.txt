include(Embed.cmake)

# The tool and its companions differ only in which commands they delegate.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
list(FILTER sources EXCLUDE REGEX "/(delegate|work)\\.c$")
add_library(kvkeep_tool_objects OBJECT ${sources} ${CMAKE_CURRENT_BINARY_DIR}/embedded.c)
target_link_libraries(kvkeep_tool_objects PUBLIC kvkeep_tool_common kvkeep::formats)

add_executable(kvkeep_tool $<TARGET_OBJECTS:kvkeep_tool_objects> remote/delegate.c serve/delegate.c)
set_target_properties(kvkeep_tool PROPERTIES OUTPUT_NAME kvkeep)
target_link_libraries(kvkeep_tool PRIVATE kvkeep_tool_common kvkeep::formats)

if(with_remote)
  add_executable(kvkeep_remote_tool $<TARGET_OBJECTS:kvkeep_tool_objects> remote/work.c
    serve/delegate.c)
  set_target_properties(kvkeep_remote_tool PROPERTIES OUTPUT_NAME kvkeep-remote)
  target_link_libraries(kvkeep_remote_tool PRIVATE kvkeep_tool_common kvkeep::remote kvkeep::formats)
  add_dependencies(kvkeep_tool kvkeep_remote_tool)
endif()

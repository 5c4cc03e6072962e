# The Python package. pip installs its component; any other build can be used in place, with this
# directory of the build in PYTHONPATH.
if(NOT SKBUILD AND EXISTS "${KVKEEP_PYTHON}")
  set(Python_EXECUTABLE ${KVKEEP_PYTHON})
endif()
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)

set(package ${CMAKE_CURRENT_BINARY_DIR}/kvkeep)

file(GLOB sources CONFIGURE_DEPENDS native/*.c)
add_library(kvkeep_python MODULE ${sources})
target_compile_definitions(kvkeep_python PRIVATE Py_LIMITED_API=0x030B0000)
target_include_directories(kvkeep_python SYSTEM PRIVATE ${XXHASH_INCLUDE_DIRS})
target_link_libraries(kvkeep_python PRIVATE kvkeep::formats_static Python::Module)
if(with_remote)
  target_compile_definitions(kvkeep_python PRIVATE KVKEEP_REMOTE)
  target_link_libraries(kvkeep_python PRIVATE kvkeep::remote_static)
endif()
set_target_properties(kvkeep_python PROPERTIES
  OUTPUT_NAME _native PREFIX "" SUFFIX .abi3.so LIBRARY_OUTPUT_DIRECTORY ${package})

# Another copy of the library in the process must not stand in for a part of this one.
if(NOT APPLE)
  target_link_options(kvkeep_python PRIVATE LINKER:--exclude-libs,ALL)
endif()

if(SKBUILD)
  install(TARGETS kvkeep_python DESTINATION kvkeep COMPONENT python)
  foreach(program kvkeep_tool kvkeep_remote_tool kvkeep_serve_tool)
    if(TARGET ${program})
      get_target_property(libraries ${program} LINK_LIBRARIES)
      list(TRANSFORM libraries APPEND _static REGEX "^kvkeep::")
      set_property(TARGET ${program} PROPERTY LINK_LIBRARIES ${libraries})
      install(TARGETS ${program} DESTINATION kvkeep COMPONENT python)
      install(TARGETS ${program} DESTINATION ${SKBUILD_SCRIPTS_DIR} COMPONENT python)
    endif()
  endforeach()
else()
  file(MAKE_DIRECTORY ${package})
  file(GLOB entries CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/kvkeep kvkeep/*)
  list(REMOVE_ITEM entries __pycache__)
  foreach(entry IN LISTS entries)
    file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/kvkeep/${entry} ${package}/${entry} SYMBOLIC)
  endforeach()
  add_custom_command(TARGET kvkeep_python POST_BUILD
    COMMAND ${CMAKE_COMMAND} -E create_symlink $<TARGET_FILE:kvkeep_tool> ${package}/kvkeep)
endif()

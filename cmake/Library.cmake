# kvkeep_add_library(TARGET OBJECTS <object library>... ALIAS <name>
#                    [USES <kvkeep library>...] [LINKS <system library>...])
#
# Makes the shared library TARGET (kvkeep::ALIAS) and the static library TARGET_static
# (kvkeep::ALIAS_static) from one set of objects.
function(kvkeep_add_library target)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "ALIAS" "OBJECTS;USES;LINKS")
  string(REPLACE "_" "-" file_name ${target})

  list(TRANSFORM arg_OBJECTS REPLACE ".+" "$<TARGET_OBJECTS:\\0>" OUTPUT_VARIABLE files)
  add_library(${target} SHARED ${files})
  target_link_libraries(${target} PUBLIC ${arg_USES} PRIVATE ${arg_LINKS})
  set_target_properties(${target} PROPERTIES
    VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})

  kvkeep_merge_objects("${arg_OBJECTS}" "${files}" ${file_name}.o)
  add_library(${target}_static STATIC ${CMAKE_CURRENT_BINARY_DIR}/${file_name}.o)
  list(TRANSFORM arg_USES APPEND _static)
  target_link_libraries(${target}_static PUBLIC ${arg_USES} PRIVATE ${arg_LINKS})

  foreach(kind "" _static)
    add_library(kvkeep::${arg_ALIAS}${kind} ALIAS ${target}${kind})
    target_include_directories(${target}${kind} PUBLIC
      $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
    set_target_properties(${target}${kind} PROPERTIES
      OUTPUT_NAME ${file_name} EXPORT_NAME ${arg_ALIAS}${kind} LINKER_LANGUAGE C)
  endforeach()
endfunction()

# Internal functions have plain names, and hidden visibility does nothing for them in an
# archive. Linked into one object they can be made local, and cannot collide with a program's.
function(kvkeep_merge_objects objects files output)
  # Symbols cannot be made local in LTO bytecode.
  set_property(TARGET ${objects} APPEND PROPERTY COMPILE_OPTIONS -fno-lto)
  set_target_properties(${objects} PROPERTIES INTERPROCEDURAL_OPTIMIZATION OFF)

  # Apple's linker does this by itself.
  if(NOT APPLE)
    set(localise COMMAND ${CMAKE_OBJCOPY} --localize-hidden ${output})
  endif()
  add_custom_command(
    OUTPUT ${output}
    COMMAND ${CMAKE_LINKER} -r -o ${output} ${files}
    ${localise}
    DEPENDS ${objects} ${files}
    COMMAND_EXPAND_LISTS VERBATIM)
endfunction()

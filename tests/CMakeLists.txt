# Each <directory>/test_<name>.c defines test_suite() and becomes the CTest test
# <directory>.<name>. A directory's other .c files are linked into all its tests.
find_package(PkgConfig REQUIRED)
pkg_check_modules(CHECK REQUIRED IMPORTED_TARGET check)

# Again, for a CTest that is started in this directory.
set_property(DIRECTORY PROPERTY TEST_INCLUDE_FILES ${PROJECT_SOURCE_DIR}/cmake/NoCloud.cmake)

# It uses the public API alone, and each test chooses the library behind that.
file(GLOB support_sources CONFIGURE_DEPENDS support/*.c)
add_library(kvkeep_test_support STATIC ${support_sources})
target_include_directories(kvkeep_test_support PUBLIC . ${PROJECT_SOURCE_DIR}/include)
target_compile_definitions(kvkeep_test_support PUBLIC TESTS_DIR="${CMAKE_CURRENT_SOURCE_DIR}")
target_link_libraries(kvkeep_test_support PUBLIC PkgConfig::CHECK)

function(kvkeep_add_suites directory)
  file(GLOB suites CONFIGURE_DEPENDS ${directory}/test_*.c)
  if(NOT TARGET kvkeep::formats)
    list(FILTER suites EXCLUDE REGEX "/llama/test_(architectures|unvouched)")
  endif()
  file(GLOB helpers CONFIGURE_DEPENDS ${directory}/*.c)
  list(FILTER helpers EXCLUDE REGEX "/test_[^/]*$")
  set(libraries kvkeep_test_support ${ARGN})
  if(helpers)
    add_library(kvkeep_test_${directory} OBJECT ${helpers})
    target_link_libraries(kvkeep_test_${directory} PRIVATE ${libraries})
    list(PREPEND libraries kvkeep_test_${directory})
  endif()
  foreach(source IN LISTS suites)
    get_filename_component(name ${source} NAME_WE)
    string(REGEX REPLACE "^test_" "" name ${name})
    add_executable(test_${directory}_${name} ${source})
    target_link_libraries(test_${directory}_${name} PRIVATE ${libraries})
    add_test(NAME ${directory}.${name} COMMAND test_${directory}_${name})
    set_tests_properties(${directory}.${name} PROPERTIES LABELS ${directory})
  endforeach()
endfunction()

kvkeep_add_suites(core kvkeep_objects)
kvkeep_add_suites(storage kvkeep_objects)
kvkeep_add_suites(session kvkeep_objects)
if(TARGET kvkeep::formats)
  kvkeep_add_suites(formats kvkeep::formats kvkeep::kvkeep)
  set_property(TEST formats.export APPEND PROPERTY LABELS namespaces)
  add_subdirectory(released)
endif()

# All that the quick preset builds and runs: the suites above, but for the long sweeps.
get_directory_property(quick_tests TESTS)
list(REMOVE_ITEM quick_tests formats.bad_files formats.export formats.gguf formats.heap
  formats.round_trip session.healing session.limits session.property session.writer
  storage.records storage.space)
set_property(TEST ${quick_tests} APPEND PROPERTY LABELS quick)
list(TRANSFORM quick_tests REPLACE "^(.*)\\." "test_\\1_")
add_custom_target(quick_tests DEPENDS ${quick_tests})

if(TARGET kvkeep::remote)
  kvkeep_add_suites(remote kvkeep_remote_objects kvkeep::kvkeep)
endif()
if(TARGET kvkeep::llama)
  kvkeep_add_suites(llama kvkeep::llama $<TARGET_NAME_IF_EXISTS:kvkeep::formats> kvkeep::kvkeep m
    ${CMAKE_DL_LIBS})
  get_directory_property(llama_tests TESTS)
  list(FILTER llama_tests INCLUDE REGEX "^llama\\.")
  kvkeep_use_models(${llama_tests})

  # All that the llama-newest preset builds.
  list(TRANSFORM llama_tests REPLACE "^llama\\." test_llama_)
  add_custom_target(llama_tests)
  add_dependencies(llama_tests ${llama_tests})
  if(TARGET kvkeep_chat)
    add_dependencies(llama_tests kvkeep_chat kvkeep_tool)
  endif()

  # Never built: it tells clang-tidy how to read a program that tests/install compiles.
  add_library(kvkeep_test_resume_llama OBJECT EXCLUDE_FROM_ALL install/resume_llama.c)
  target_link_libraries(kvkeep_test_resume_llama PRIVATE kvkeep::llama)
endif()

# Built when it is run, so that only this test fails where there is no cross compiler.
if(CMAKE_SYSTEM_NAME STREQUAL "Linux" AND CMAKE_BUILD_TYPE STREQUAL "Release")
  add_test(NAME arm COMMAND ${CMAKE_CTEST_COMMAND}
    --build-and-test ${CMAKE_CURRENT_SOURCE_DIR}/arm ${CMAKE_CURRENT_BINARY_DIR}/arm
    --build-generator ${CMAKE_GENERATOR} --build-noclean
    --build-options -DKVKEEP_WERROR=${KVKEEP_WERROR}
    --test-command ${CMAKE_CTEST_COMMAND} --output-on-failure --no-tests=error)
endif()

# Apple's linker has no --wrap.
if(CMAKE_SYSTEM_NAME STREQUAL "Linux")
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS faults/inject.c)
  file(STRINGS faults/inject.c wraps REGEX "^WRAP\\(")
  list(TRANSFORM wraps REPLACE "^WRAP\\(([a-z_]+),.*" "LINKER:--wrap=\\1")
  add_library(kvkeep_test_wraps INTERFACE)
  target_link_options(kvkeep_test_wraps INTERFACE ${wraps})
  kvkeep_add_suites(faults kvkeep_objects kvkeep_test_wraps)
  # The longest suite starts first, so that no core is left idle at the end.
  set_property(TEST faults.sweep PROPERTY COST 100)
endif()

if(CMAKE_SYSTEM_NAME STREQUAL "Linux" AND TARGET kvkeep::formats)
  kvkeep_add_suites(crash kvkeep_objects kvkeep_formats_objects
    -Wl,--wrap=kvk_append_many,--wrap=kvk_save)
  add_subdirectory(fuzz)
endif()

# Real processes, namespaces and mounts.
if(CMAKE_SYSTEM_NAME STREQUAL "Linux")
  file(GLOB system_sources CONFIGURE_DEPENDS system/*.c)
  add_library(kvkeep_test_system STATIC ${system_sources})
  target_link_libraries(kvkeep_test_system PUBLIC kvkeep_test_support Threads::Threads)
  kvkeep_add_suites(disk kvkeep_objects kvkeep_test_system)
  kvkeep_add_suites(sharing kvkeep_objects kvkeep_test_system)
  target_link_options(test_sharing_map PRIVATE LINKER:--wrap=mdb_env_set_mapsize)
  target_link_options(test_sharing_write_behind PRIVATE LINKER:--wrap=sync_file_range)
  target_link_options(test_sharing_read_pool PRIVATE LINKER:--wrap=pthread_create,--wrap=mincore)

  set_property(TEST disk.erasing disk.full disk.margin disk.network disk.shedding
    sharing.containers sharing.read_only APPEND PROPERTY LABELS namespaces)

  # All that the tsan preset builds and runs.
  add_custom_target(threaded_tests)
  foreach(name background handles mixed opening read_pool staging wait write_behind writers)
    add_dependencies(threaded_tests test_sharing_${name})
    set_property(TEST sharing.${name} APPEND PROPERTY LABELS threaded)
  endforeach()

  # Valgrind refuses a large map, and cannot run beside a sanitizer.
  if(NOT KVKEEP_SANITIZE)
    add_test(NAME valgrind
      COMMAND valgrind --quiet --error-exitcode=99 $<TARGET_FILE:test_session_vector>)
    set_tests_properties(valgrind PROPERTIES ENVIRONMENT CK_FORK=no)
  endif()
endif()

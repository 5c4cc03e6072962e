cmake_minimum_required(VERSION 3.21)

file(STRINGS include/kvkeep.h version REGEX "^#define KVK_VERSION ")
string(REGEX MATCH "[0-9]+\\.[0-9]+\\.[0-9]+" version "${version}")
project(kvkeep VERSION ${version} LANGUAGES C)

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Debug, Release, RelWithDebInfo or MinSizeRel" FORCE)
endif()

find_package(PkgConfig REQUIRED)
if(PROJECT_IS_TOP_LEVEL)
  pkg_check_modules(CHECK QUIET IMPORTED_TARGET check)
endif()

option(KVKEEP_TOOL "Build the formats library and the tool, which need Jansson" ON)
option(KVKEEP_TESTS "Build the tests, which need Check" ${CHECK_FOUND})
option(KVKEEP_INSTALL "Add the install rules" ${PROJECT_IS_TOP_LEVEL})
option(KVKEEP_WERROR "Treat compiler warnings as errors" OFF)
set(KVKEEP_SANITIZE "" CACHE STRING "A value for -fsanitize=, such as address,undefined")

include(cmake/Compiler.cmake)
include(cmake/Dependencies.cmake)
include(cmake/Library.cmake)

add_subdirectory(src)
add_subdirectory(src/support EXCLUDE_FROM_ALL)
if(KVKEEP_TOOL)
  add_subdirectory(src/formats)
  add_subdirectory(tools/kvkeep)
endif()

if(KVKEEP_TOOL AND PROJECT_IS_TOP_LEVEL)
  add_subdirectory(tools/bench)
  add_subdirectory(tools/demo)
endif()

if(KVKEEP_TESTS AND PROJECT_IS_TOP_LEVEL)
  enable_testing()
  add_subdirectory(tests)
  if(KVKEEP_TOOL)
    include(cmake/EndToEndTests.cmake)
  endif()
endif()

if(KVKEEP_INSTALL)
  include(cmake/Install.cmake)
endif()

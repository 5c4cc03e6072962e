# A project of its own: the suites of the numeric code, built for 64-bit Arm and run by QEMU.
# It links only Arm's libc. The headers of Check, libmd and xxHash are the host's.
cmake_minimum_required(VERSION 3.21)

find_program(CMAKE_C_COMPILER aarch64-linux-gnu-gcc)
find_program(QEMU qemu-aarch64)
if(NOT CMAKE_C_COMPILER OR NOT QEMU)
  message(FATAL_ERROR "The tests for Arm need gcc-aarch64-linux-gnu, libc6-dev-arm64-cross and "
    "qemu-user. On Debian or Ubuntu, tools/setup.sh test installs them.")
endif()
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
set(CMAKE_BUILD_TYPE Release)
project(kvkeep_arm LANGUAGES C)

get_filename_component(root ../.. ABSOLUTE)
include(${root}/cmake/Compiler.cmake)
include_directories(${root}/include ${root}/src ${root}/tests)

# The linker drops the functions that no suite calls, and with them the need for other libraries.
add_compile_options(-ffunction-sections)
add_link_options(-static LINKER:--gc-sections)

set(sources base/failure core/error core/hash core/numeric/dtype core/numeric/floats
  core/numeric/grid core/numeric/numbers core/numeric/vector)
list(TRANSFORM sources REPLACE ".+" "${root}/src/\\0.c")
add_library(tested STATIC ${sources} runner.c ../support/expect.c)

enable_testing()
foreach(name grid hash rounding)
  add_executable(test_${name} ../core/test_${name}.c)
  target_link_libraries(test_${name} PRIVATE tested m)
  # Some sandboxes cannot give QEMU all the address space that it would otherwise reserve.
  add_test(NAME ${name} COMMAND sh -c "ulimit -v 2000000 && exec \"$@\"" sh
    ${QEMU} -cpu cortex-a53 $<TARGET_FILE:test_${name}>)
endforeach()

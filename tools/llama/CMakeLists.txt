# The quickest build of llama.cpp that the tests can use: only its arithmetic is optimised.
cmake_minimum_required(VERSION 3.21)
project(llama_for_tests C CXX)

foreach(option BUILD_SHARED_LIBS LLAMA_BUILD_COMMON LLAMA_BUILD_TOOLS LLAMA_BUILD_SERVER)
  set(${option} ON CACHE BOOL "")
endforeach()
# With LLAMA_USE_PREBUILT_UI, the build would download a web page.
foreach(option LLAMA_USE_PREBUILT_UI LLAMA_OPENSSL LLAMA_ALL_WARNINGS LLAMA_BUILD_IS_DEV
    GGML_NATIVE GGML_CCACHE GGML_OPENMP GGML_CPU_REPACK GGML_LLAMAFILE)
  set(${option} OFF CACHE BOOL "")
endforeach()
set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
set(CMAKE_C_FLAGS_RELEASE "-O2 -DNDEBUG")
set(CMAKE_CXX_FLAGS_RELEASE "-O0 -DNDEBUG")
set(CMAKE_INSTALL_LIBDIR lib CACHE PATH "")
set(CMAKE_INSTALL_RPATH $ORIGIN/../lib)
add_subdirectory(${LLAMA_SOURCE} llama)

target_compile_options(ggml-cpu PRIVATE -O2)

# Most of the time goes into the standard headers, so files are compiled together, but for those
# whose private names clash.
set_target_properties(llama llama-common server-context llama-server-impl mtmd
  PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 64)
file(GLOB together ${LLAMA_SOURCE}/src/*.cpp)
list(FILTER together EXCLUDE REGEX "dsv4")
set_source_files_properties(${together} TARGET_DIRECTORY llama
  PROPERTIES SKIP_UNITY_BUILD_INCLUSION OFF)
file(GLOB apart ${LLAMA_SOURCE}/common/json*.cpp ${LLAMA_SOURCE}/common/jinja/*.cpp
  ${LLAMA_SOURCE}/common/chat-tts-norm.cpp)
set_source_files_properties(${apart} TARGET_DIRECTORY llama-common
  PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

install(TARGETS llama-server-impl llama-completion-impl llama-completion)

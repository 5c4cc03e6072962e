# llama.cpp's libraries for the benchmark: optimised, for this processor. The tests' build is not
# optimised, and conda-forge's converts f16 in software. Either would flatter kvkeep.
cmake_minimum_required(VERSION 3.21)
project(llama_for_benchmark C CXX)

foreach(option BUILD_SHARED_LIBS GGML_NATIVE)
  set(${option} ON CACHE BOOL "")
endforeach()
foreach(option LLAMA_ALL_WARNINGS LLAMA_BUILD_IS_DEV GGML_CCACHE)
  set(${option} OFF CACHE BOOL "")
endforeach()
set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
set(CMAKE_INSTALL_LIBDIR lib CACHE PATH "")
set(CMAKE_INSTALL_RPATH $ORIGIN)
add_subdirectory(${LLAMA_SOURCE} llama)

# The architectures' files would take most of the time to build, and only describe a graph. They
# are linked last, so that the optimised copy of a template is the one that stays.
file(GLOB models ${LLAMA_SOURCE}/src/models/*.cpp)
add_library(models STATIC ${models})
target_compile_options(models PRIVATE -O0)
target_include_directories(models PRIVATE ${LLAMA_SOURCE}/src ${LLAMA_SOURCE}/include)
target_link_libraries(models PRIVATE ggml)
set_target_properties(models
  PROPERTIES POSITION_INDEPENDENT_CODE ON UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 64)
target_link_libraries(llama PRIVATE models)

# The rest is compiled in batches, but for files whose private names clash.
file(GLOB together ${LLAMA_SOURCE}/src/*.cpp)
set_target_properties(llama PROPERTIES SOURCES "${together}" UNITY_BUILD_BATCH_SIZE 8)
list(FILTER together EXCLUDE REGEX "dsv4")
set_source_files_properties(${together} TARGET_DIRECTORY llama
  PROPERTIES SKIP_UNITY_BUILD_INCLUSION OFF)
set_source_files_properties(${LLAMA_SOURCE}/src/models/glm5-next.cpp
  ${LLAMA_SOURCE}/src/models/modern-bert.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

# A user's project. test_linking.py says how it gets kvkeep and what it builds.
cmake_minimum_required(VERSION 3.21)
project(user C)

if(KVKEEP_SOURCE)
  enable_testing()
  add_subdirectory(${KVKEEP_SOURCE} kvkeep)
else()
  find_package(kvkeep 0.1 REQUIRED ${COMPONENTS})
endif()

add_executable(program ${SOURCE})
target_link_libraries(program PRIVATE ${LIBRARY})

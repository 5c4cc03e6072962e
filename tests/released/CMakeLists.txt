# Programs keep working. Each folder is a release, with what it wrote and a program for its headers.
add_executable(released_program 0.1/program.c)
target_link_libraries(released_program PRIVATE kvkeep::formats)
file(MAKE_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/scratch)
add_test(NAME released.program
  COMMAND sh -c "rm -rf store && exec $<TARGET_FILE:released_program>"
  WORKING_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/scratch)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS base/*.c core/*.c storage/*.c session/*.c)
set(dependencies PkgConfig::LMDB PkgConfig::MD Threads::Threads m)

# Tests link these objects directly, to reach internal functions and to use --wrap.
add_library(kvkeep_objects OBJECT ${sources})
target_include_directories(kvkeep_objects PUBLIC ${PROJECT_SOURCE_DIR}/include .)
target_link_libraries(kvkeep_objects PUBLIC ${dependencies})

# xxHash is used as a header only.
target_include_directories(kvkeep_objects SYSTEM PUBLIC ${XXHASH_INCLUDE_DIRS})

kvkeep_add_library(kvkeep OBJECTS kvkeep_objects ALIAS kvkeep LINKS ${dependencies})

# Its functions are called only after a check of the processor.
if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64)$")
  set_source_files_properties(core/numeric/vector.c PROPERTIES COMPILE_OPTIONS -mavx2)
endif()

add_subdirectory(base)
add_subdirectory(ggml EXCLUDE_FROM_ALL)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS core/*.c storage/*.c session/*.c)
set(dependencies PkgConfig::LMDB PkgConfig::MD Threads::Threads m)

# Tests link these objects directly, to reach internal functions and to use --wrap.
add_library(kvkeep_objects OBJECT ${sources})
target_link_libraries(kvkeep_objects PUBLIC kvkeep_base ${dependencies})

kvkeep_add_library(kvkeep OBJECTS kvkeep_objects kvkeep_base ALIAS kvkeep LINKS ${dependencies})

# Its functions are called only after a check of the processor.
if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64)$")
  set_source_files_properties(core/numeric/vector.c PROPERTIES COMPILE_OPTIONS -mavx2)
endif()

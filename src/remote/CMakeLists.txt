file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
set(links PkgConfig::CURL PkgConfig::CRYPTO PkgConfig::EXPAT PkgConfig::JANSSON Threads::Threads)
add_library(kvkeep_remote_objects OBJECT ${sources})
target_link_libraries(kvkeep_remote_objects PUBLIC kvkeep_base ${links})

kvkeep_add_library(kvkeep_remote OBJECTS kvkeep_remote_objects kvkeep_base
  ALIAS remote USES kvkeep LINKS ${links})

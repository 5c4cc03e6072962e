file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
add_library(kvkeep_formats_objects OBJECT ${sources})
target_link_libraries(kvkeep_formats_objects PUBLIC kvkeep_ggml PkgConfig::JANSSON)

kvkeep_add_library(kvkeep_formats OBJECTS kvkeep_formats_objects kvkeep_ggml kvkeep_base
  ALIAS formats USES kvkeep LINKS PkgConfig::JANSSON)

find_package(Threads REQUIRED)

# kvkeep_require(PREFIX MODULE DEBIAN_PACKAGE) defines the target PkgConfig::PREFIX.
macro(kvkeep_require prefix module package)
  pkg_check_modules(${prefix} IMPORTED_TARGET ${module})
  if(NOT ${prefix}_FOUND)
    message(FATAL_ERROR "kvkeep needs ${module}. On Debian or Ubuntu, install ${package}.")
  endif()
endmacro()

kvkeep_require(LMDB lmdb>=0.9.24 liblmdb-dev)
kvkeep_require(MD libmd libmd-dev)
kvkeep_require(XXHASH libxxhash>=0.8.0 libxxhash-dev)
if(KVKEEP_TOOL)
  kvkeep_require(JANSSON jansson libjansson-dev)
endif()

if(LMDB_VERSION VERSION_GREATER_EQUAL 1.0)
  message(WARNING
    "kvkeep is tested with LMDB 0.9. LMDB ${LMDB_VERSION} has another file format, so this "
    "build cannot share stores with one that uses 0.9.")
endif()

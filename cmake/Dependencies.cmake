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

set(with_remote OFF)
if(KVKEEP_REMOTE STREQUAL AUTO)
  pkg_check_modules(CURL QUIET IMPORTED_TARGET libcurl>=7.88)
  pkg_check_modules(CRYPTO QUIET IMPORTED_TARGET libcrypto)
  pkg_check_modules(EXPAT QUIET IMPORTED_TARGET expat)
  pkg_check_modules(JANSSON QUIET IMPORTED_TARGET jansson)
elseif(KVKEEP_REMOTE)
  kvkeep_require(CURL libcurl>=7.88 libcurl4-openssl-dev)
  kvkeep_require(CRYPTO libcrypto libssl-dev)
  kvkeep_require(EXPAT expat libexpat1-dev)
  kvkeep_require(JANSSON jansson libjansson-dev)
endif()
if(KVKEEP_REMOTE AND CURL_FOUND AND CRYPTO_FOUND AND EXPAT_FOUND AND JANSSON_FOUND)
  set(with_remote ON)
endif()
message(STATUS "kvkeep's S3 library: ${with_remote}")

# Name a conda prefix in llama_ROOT. In CMAKE_PREFIX_PATH, it would supply the libraries above too.
set(with_llama OFF)
if(KVKEEP_LLAMA)
  find_package(llama CONFIG QUIET)
  if(llama_FOUND)
    set(with_llama ON)
  elseif(NOT KVKEEP_LLAMA STREQUAL AUTO)
    message(FATAL_ERROR
      "KVKEEP_LLAMA needs llama.cpp. Run tools/setup.sh llama and use a preset, or set llama_ROOT "
      "to the prefix that it is installed in.")
  endif()
endif()
message(STATUS "kvkeep's llama.cpp adapter: ${with_llama}")

if(LMDB_VERSION VERSION_GREATER_EQUAL 1.0)
  message(WARNING
    "kvkeep is tested with LMDB 0.9. LMDB ${LMDB_VERSION} has another file format, so this "
    "build cannot share stores with one that uses 0.9.")
endif()

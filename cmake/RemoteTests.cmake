# The pytest suite that needs an S3 server.

set(KVKEEP_WEED "" CACHE FILEPATH "SeaweedFS's weed; tools/setup.sh seaweedfs installs one")
if(NOT KVKEEP_WEED OR NOT with_remote)
  return()
endif()

if(KVKEEP_SANITIZE)
  kvkeep_add_pytest(remote -m sanitized)
else()
  kvkeep_add_pytest(remote)
endif()
set_property(TEST pytest.remote APPEND PROPERTY ENVIRONMENT KVKEEP_WEED=${KVKEEP_WEED})
set_property(TEST pytest.remote APPEND PROPERTY LABELS remote)

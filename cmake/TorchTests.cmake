# The pytest suites that need PyTorch. They import the package as pip installs it.

set(KVKEEP_TORCH_PYTHON "" CACHE FILEPATH
  "A Python with tools/requirements-torch.txt installed; tools/setup.sh torch makes one")
if(NOT KVKEEP_TORCH_PYTHON OR KVKEEP_SANITIZE)
  return()
endif()

set(torch_site ${PROJECT_BINARY_DIR}/torch-site)
add_test(NAME wheel
  COMMAND ${KVKEEP_TORCH_PYTHON} -m pip install --quiet --upgrade --target ${torch_site}
    ${PROJECT_SOURCE_DIR})
set_tests_properties(wheel PROPERTIES FIXTURES_SETUP wheel LABELS torch)

function(kvkeep_add_torch_pytest suite)
  set(KVKEEP_PYTHON ${KVKEEP_TORCH_PYTHON})
  kvkeep_add_pytest(${suite})
  set_property(TEST pytest.${suite} APPEND PROPERTY ENVIRONMENT PYTHONPATH=${torch_site})
  set_property(TEST pytest.${suite} APPEND PROPERTY FIXTURES_REQUIRED wheel)
  set_property(TEST pytest.${suite} APPEND PROPERTY LABELS torch)
endfunction()

kvkeep_add_torch_pytest(python_torch)
kvkeep_add_torch_pytest(transformers)

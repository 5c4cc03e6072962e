# The pytest suites that run vLLM on the CPU.

set(KVKEEP_VLLM_PYTHON "" CACHE FILEPATH "A Python with vLLM installed; tools/setup.sh vllm makes one")
if(NOT KVKEEP_VLLM_PYTHON OR NOT KVKEEP_PYTHON_PACKAGE OR KVKEEP_SANITIZE)
  return()
endif()

function(kvkeep_add_vllm_pytest name labels)
  kvkeep_add_end_to_end_test(pytest.${name}
    ${KVKEEP_VLLM_PYTHON} -m pytest -q -p no:cacheprovider -o tmp_path_retention_policy=failed
    -o filterwarnings=ignore tests/vllm ${ARGN})
  set_property(TEST pytest.${name} APPEND PROPERTY ENVIRONMENT PYTHONPATH=${PROJECT_BINARY_DIR}/python)
  set_property(TEST pytest.${name} APPEND PROPERTY LABELS ${labels})
endfunction()

kvkeep_add_vllm_pytest(vllm vllm -k "not full_disk" ${without_replicas})
set_property(TEST pytest.vllm APPEND PROPERTY ENVIRONMENT KVKEEP_WEED=${KVKEEP_WEED})
kvkeep_add_vllm_pytest(vllm_full_disk "vllm;namespaces" -k full_disk)
# The longest suite starts first, so that no core is left idle at the end.
set_property(TEST pytest.vllm PROPERTY COST 200)

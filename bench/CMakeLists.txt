add_executable(queue_load queue_load.cc)
set_target_properties(queue_load PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bench")
target_link_libraries(queue_load PRIVATE kvlab_wire kvlab_files CLI11::CLI11)
target_compile_definitions(queue_load PRIVATE
  KVLAB_VERSION="${PROJECT_VERSION}" KVLAB_SERVER_PROGRAM="$<TARGET_FILE:kvlab-server>")
add_dependencies(queue_load kvlab-server)

add_executable(sgemm_rate sgemm_rate.cc)
set_target_properties(sgemm_rate PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bench")
target_link_libraries(sgemm_rate PRIVATE ${DNNL_LIBRARY})

add_executable(model_tool model_tool.cc)
set_target_properties(model_tool PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/tests")
target_link_libraries(model_tool PRIVATE kvlab_files kvlab_model_files kvlab_tokenizer)

# Each file of experiments/ becomes a row of BuiltIns().
file(GLOB built_in_files CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/experiments/*.toml")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${built_in_files})
set(built_in_rows "")
foreach(file IN LISTS built_in_files)
  cmake_path(GET file STEM LAST_ONLY name)
  file(READ "${file}" text)
  string(APPEND built_in_rows "{\"${name}\", R\"experiment(${text})experiment\"},\n")
endforeach()
file(CONFIGURE OUTPUT built_in_rows.inc CONTENT "@built_in_rows@" @ONLY)

# toml++ is compiled in from its headers, so that kvlab-standalone needs no shared library of it.
kvlab_library(kvlab_client_experiment
  SOURCES built_in.cc fields.cc freeze.cc overrides.cc parser.cc quantizer_reader.cc sources.cc
    text.cc toml_tree.cc
  PUBLIC kvlab_common
  PRIVATE kvlab_fetch kvlab_files PkgConfig::UTF8PROC)
target_include_directories(kvlab_client_experiment PRIVATE "${CMAKE_CURRENT_BINARY_DIR}")

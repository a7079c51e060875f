# toml++ is compiled in from its headers, so that kvlab-standalone needs no shared library of it.
kvlab_library(kvlab_client_experiment
  SOURCES arm_reader.cc attachment_reader.cc built_in.cc extension.cc fields.cc freeze.cc
    overrides.cc parser.cc presets.cc quantizer_reader.cc rope_reader.cc sources.cc sweep.cc text.cc
    text_source.cc toml_tree.cc
  PUBLIC kvlab_common
  PRIVATE kvlab_fetch kvlab_files PkgConfig::UTF8PROC)

# Each file of experiments/ becomes a row of BuiltIns().
file(GLOB built_in_files CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/experiments/*.toml")
kvlab_embed(kvlab_client_experiment built_in_rows.inc NAMED ${built_in_files})
kvlab_embed(kvlab_client_experiment preset_rows.inc presets.toml)

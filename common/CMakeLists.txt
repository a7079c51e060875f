kvlab_library(kvlab_common
  SOURCES base quantizer experiment job results
  PUBLIC fmt::fmt-header-only nlohmann_json::nlohmann_json
  PRIVATE OpenSSL::Crypto PkgConfig::UTF8PROC)

kvlab_library(kvlab_fetch
  SOURCES fetch
  PUBLIC kvlab_common
  PRIVATE CURL::libcurl LibArchive::LibArchive)

# toml++ is used header-only, so that kvlab-standalone does not need its shared library.
kvlab_library(kvlab_reader SOURCES reader PUBLIC kvlab_common PRIVATE PkgConfig::UTF8PROC)
# Without this, toml++ would write 0.1 as 0.10000000000000001.
target_compile_definitions(kvlab_reader PUBLIC TOML_FLOAT_CHARCONV=1)
file(GLOB built_in_files CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/experiments/*.toml")
kvlab_embed(kvlab_reader built_in_rows.inc NAMED ${built_in_files})
kvlab_embed(kvlab_reader built_in_text_rows.inc NAMED reader/texts/prose.txt)
kvlab_embed(kvlab_reader preset_rows.inc reader/presets.toml)

# The conversions are a separate library so that the coordinator's store can use them without gRPC.
kvlab_library(kvlab_convert SOURCES wire/convert.cc PUBLIC kvlab_common kvlab_messages)
kvlab_library(kvlab_wire
  SOURCES wire EXCEPT wire/convert.cc
  PUBLIC kvlab_convert kvlab_proto
  PRIVATE OpenSSL::Crypto PkgConfig::UTF8PROC)

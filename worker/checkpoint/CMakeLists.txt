kvlab_library(kvlab_json_fields
  SOURCES json_fields.cc
  PUBLIC kvlab_common
  PRIVATE nlohmann_json::nlohmann_json)

kvlab_library(kvlab_checkpoint
  SOURCES config.cc config_keys.cc mapped_file.cc model_folder.cc nf4.cc nf4_file.cc rope.cc
    safetensors.cc weights.cc
  PUBLIC kvlab_common
  PRIVATE kvlab_files kvlab_json_fields kvlab_tokenizer OpenMP::OpenMP_CXX)
set_source_files_properties(nf4.cc PROPERTIES COMPILE_OPTIONS "$<$<CONFIG:Release>:-O3>")

kvlab_library(kvlab_tokenizer
  SOURCES added_tokens.cc bpe.cc nfc.cc splitter.cc tokenizer.cc unicode_ranges.cc
  PUBLIC kvlab_common
  PRIVATE kvlab_json_fields PkgConfig::PCRE2 PkgConfig::UTF8PROC)

kvlab_library(kvlab_model_files
  SOURCES model_files.cc
  PUBLIC kvlab_common
  PRIVATE kvlab_checkpoint kvlab_fetch kvlab_files kvlab_tokenizer)

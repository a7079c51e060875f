kvlab_library(kvlab_fetch
  SOURCES cache_files.cc http.cc hub.cc hub_settings.cc pinned_zip.cc wikitext.cc
  PUBLIC kvlab_common
  PRIVATE kvlab_files CURL::libcurl LibArchive::LibArchive)

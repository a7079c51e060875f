# Of its headers, only channel.h and convert.h include gRPC or Protobuf.
kvlab_library(kvlab_convert
  SOURCES convert.cc
  PUBLIC kvlab_common kvlab_messages)

kvlab_library(kvlab_wire
  SOURCES channel.cc clients.cc credentials.cc
  PUBLIC kvlab_convert kvlab_proto
  PRIVATE kvlab_files OpenSSL::Crypto PkgConfig::UTF8PROC)

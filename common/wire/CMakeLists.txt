# Of its headers, only channel.h and convert.h include gRPC or Protobuf.
kvlab_library(kvlab_wire
  SOURCES channel.cc clients.cc convert.cc
  PUBLIC kvlab_common kvlab_proto
  PRIVATE PkgConfig::UTF8PROC)

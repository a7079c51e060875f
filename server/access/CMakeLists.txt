kvlab_library(kvlab_access
  SOURCES certificate.cc commands.cc gate.cc keyring.cc loopback.cc
  PUBLIC kvlab_common
  PRIVATE kvlab_files kvlab_wire OpenSSL::Crypto)

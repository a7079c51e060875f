# What scripts/wheel builds with. The sysroot sets the oldest glibc: 2.28 is also the least for
# NVIDIA's wheels, and the worker needs memfd_create of 2.27. Libraries whose interfaces or messages
# change are held near Debian 12's versions, which the tests run with.
channels: [conda-forge, nodefaults]
dependencies:
  - sysroot_linux-64=2.28
  - gxx_linux-64=12
  - cuda-version=12.9 # Its programs run on drivers 525 and later. Those of CUDA 13 need 580.
  - cuda-nvcc
  - libcublas-dev
  - cmake=3
  - ninja
  - pkg-config
  - python=3.12
  - patchelf
  - pip
  - wheel
  - cli11=2.3
  - cpp-httplib
  - eigen=3.4
  - fmt=9
  - libarchive=*=lgpl_* # The other build links LZO, which is under the GPL.
  - libcurl
  - libgrpc=1.51
  - libhwy=1.1
  - libutf8proc
  - nlohmann_json
  - openssl
  - pcre2
  - spdlog=1.12
  - sqlitecpp
  - tomlplusplus
  - zlib

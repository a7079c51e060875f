# Computes the engine's hash, a SHA-256 of the names and contents of every source file that can
# change a result. Stored results are reused only if this hash matches, so if in doubt, hash a file.
#
# Including this file defines the library kvlab_engine_hash. The build then runs it as a script:
#   cmake -D ROOT=CHECKOUT -D OUTPUT=FILE.cc -P engine_hash.cmake

if(CMAKE_SCRIPT_MODE_FILE)
  set(watch "")
else()
  set(ROOT "${PROJECT_SOURCE_DIR}")
  set(watch CONFIGURE_DEPENDS)
endif()

# Escape any glob characters in the checkout's path.
string(REGEX REPLACE "([][*?])" "[\\1]" root_pattern "${ROOT}")
set(patterns cmake/* common/* engine/* proto/*)
list(TRANSFORM patterns PREPEND "${root_pattern}/")
file(GLOB_RECURSE sources ${watch} RELATIVE "${ROOT}" ${patterns})
list(FILTER sources INCLUDE REGEX "/[^./][^/]*\\.(c|cc|cpp|cu|cuh|h|hpp|inc|cmake|proto|py|txt)$")

# Leave out code that only downloads, queues or reports, since it cannot change a result. The
# Protobuf conversions are still hashed, because a bug there could drop a setting.
foreach(unrelated
    "^cmake/(install|packag)"
    "^common/base/(daemon|program)\\.h$"
    "^common/job/(lease|not_here|status)\\.h$"
    "^common/results/(report|table)"
    "^common/(fetch|reader)/"
    "^common/wire/(address|channel|client|credentials|lab_client|queue_client)"
    "^proto/kvlab/v1/(report|service)\\.proto$")
  list(FILTER sources EXCLUDE REGEX "${unrelated}")
endforeach()

if(CMAKE_SCRIPT_MODE_FILE)
  set(listing "")
  foreach(source IN LISTS sources)
    file(SHA256 "${ROOT}/${source}" hash)
    string(APPEND listing "${hash}  ${source}\n")
  endforeach()
  string(SHA256 hash "${listing}")
  file(WRITE "${OUTPUT}" "#include \"worker/engine_hash.h\"\n\n"
    "const char* kvlab::EngineHash() { return \"${hash}\"; }\n")
  return()
endif()

# The hash also depends on this list of file names, so that removing a source recomputes it.
set(names "${CMAKE_CURRENT_BINARY_DIR}/engine_sources.txt")
file(CONFIGURE OUTPUT "${names}" CONTENT "${sources}")
list(TRANSFORM sources PREPEND "${ROOT}/")
set(definition "${CMAKE_CURRENT_BINARY_DIR}/engine_hash.cc")
add_custom_command(OUTPUT "${definition}"
  COMMAND "${CMAKE_COMMAND}" -D "ROOT=${ROOT}" -D "OUTPUT=${definition}"
    -P "${CMAKE_CURRENT_LIST_FILE}"
  DEPENDS ${sources} "${names}"
  COMMENT "Hashing the engine's sources"
  VERBATIM)
kvlab_library(kvlab_engine_hash SOURCES "${definition}")

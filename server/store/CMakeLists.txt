kvlab_library(kvlab_store
  SOURCES attempts.cc backup.cc database.cc experiments.cc file_lock.cc queue.cc results.cc
  PUBLIC kvlab_common
  PRIVATE kvlab_convert SQLiteCpp)

file(GLOB migrations CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/migrations/[0-9][0-9][0-9]_*.sql")
kvlab_embed(kvlab_store migrations.inc ${migrations})

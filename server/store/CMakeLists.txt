# migrations/NNN_*.sql become the string literals of migrations.inc, in order.
file(GLOB migrations CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/migrations/[0-9][0-9][0-9]_*.sql")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${migrations})
set(literals "")
foreach(migration IN LISTS migrations)
  file(READ "${migration}" sql)
  string(APPEND literals "R\"sql(${sql})sql\",\n")
endforeach()
file(CONFIGURE OUTPUT migrations.inc CONTENT "@literals@" @ONLY)

kvlab_library(kvlab_store
  SOURCES attempts.cc backup.cc database.cc experiments.cc file_lock.cc queue.cc results.cc
  PUBLIC kvlab_common
  PRIVATE kvlab_convert SQLiteCpp)
target_include_directories(kvlab_store PRIVATE "${CMAKE_CURRENT_BINARY_DIR}")

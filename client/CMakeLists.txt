add_subdirectory(data)
add_subdirectory(experiment)
add_subdirectory(output)
add_subdirectory(plan)
add_subdirectory(report)
add_subdirectory(stats)

kvlab_library(kvlab_client_local
  SOURCES daemon.cc local_lab.cc
  PUBLIC kvlab_common
  PRIVATE kvlab_files)

add_executable(kvctl backup_file.cc command_helpers.cc commands.cc coordinator.cc data_commands.cc
  live_view.cc main.cc new_command.cc planning.cc preset_list.cc submission.cc token_reader.cc)
kvlab_embed(kvctl starter_rows.inc starter/starter.toml starter/starter.py)
target_link_libraries(kvctl PRIVATE kvlab_client_data kvlab_client_plan kvlab_client_report
  kvlab_client_experiment kvlab_client_local kvlab_client_output kvlab_files kvlab_wire CLI11::CLI11)
# It must not load OpenMP, which may bind it, and so the local worker, to one core. `plan` opens
# weights but codes none, so this copy of the NF4 coder, with no threads, stands for the library's.
target_sources(kvctl PRIVATE ../worker/checkpoint/nf4.cc)
set_source_files_properties(../worker/checkpoint/nf4.cc PROPERTIES
  COMPILE_OPTIONS -Wno-unknown-pragmas)
target_link_options(kvctl PRIVATE LINKER:--as-needed)
set_source_files_properties(main.cc PROPERTIES
  COMPILE_DEFINITIONS KVLAB_VERSION="${PROJECT_VERSION}")

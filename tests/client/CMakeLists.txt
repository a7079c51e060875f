kvlab_test(client_test
  SOURCES compare_test.cc data_files_test.cc experiment_file_test.cc match_bits_test.cc output_test.cc
    overrides_test.cc report_plot_test.cc statistics_test.cc sweep_test.cc
  LIBRARIES kvlab_client_data kvlab_client_experiment kvlab_client_output kvlab_client_report
    kvlab_files nlohmann_json::nlohmann_json)

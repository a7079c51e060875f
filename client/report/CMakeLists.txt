kvlab_library(kvlab_client_report
  SOURCES contents.cc document.cc front_plot.cc heat_map.cc labels.cc markup.cc output_file.cc
  PUBLIC kvlab_client_output
  PRIVATE kvlab_fetch PkgConfig::UTF8PROC)
kvlab_embed(kvlab_client_report page_style.inc page.css)
kvlab_embed(kvlab_client_report plot_style.inc plot.css)

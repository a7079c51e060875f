kvlab_test(client_test SOURCES .
  LIBRARIES kvlab_client_search kvlab_convert nlohmann_json::nlohmann_json)

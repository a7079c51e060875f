kvlab_test(client_test SOURCES . LIBRARIES kvlab_client_search nlohmann_json::nlohmann_json)

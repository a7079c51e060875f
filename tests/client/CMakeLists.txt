kvlab_test(client_test SOURCES . LIBRARIES kvlab_client_output nlohmann_json::nlohmann_json)

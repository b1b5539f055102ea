unit_tests += {'client': files('test_client.c') + load_sources}
unit_deps += client

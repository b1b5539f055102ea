unit_tests += {'line': files('test_reader.c')}

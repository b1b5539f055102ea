unit_tests += {'cluster': files('test_messages.c')}

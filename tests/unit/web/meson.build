unit_tests += {'http_body': files('test_body.c', '../../../daemon/web/body.c')}
unit_deps += dependency('zlib')

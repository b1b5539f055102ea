proto_sources += files('weights.c')
proto_deps += dependency('zlib')

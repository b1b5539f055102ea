proto_sources += files('alarm.c', 'leaves.c', 'tick.c')
proto_deps += dependency('yajl')

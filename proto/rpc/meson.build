proto_sources += files('errors.c', 'frame.c', 'json.c', 'names.c', 'pack.c', 'template.c', 'tick.c')

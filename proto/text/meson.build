proto_sources += files('file.c', 'json.c', 'number.c', 'recording_options.c')

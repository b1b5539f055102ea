proto_sources += files('topic.c')

proto_sources += files('grammar.c', 'reader.c', 'route.c', 'writer.c')

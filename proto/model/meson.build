proto_sources += files('document.c', 'engines.c', 'load.c', 'params_csv.c', 'rewrite.c',
                       'spec_yaml.c')

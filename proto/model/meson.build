proto_sources += files('document.c', 'draft_yaml.c', 'fit_json.c', 'load.c', 'params_csv.c',
                       'rewrite.c', 'spec_yaml.c', 'typos.c')

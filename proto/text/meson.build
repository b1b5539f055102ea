proto_sources += files('cell.c', 'csv.c', 'dataset.c', 'file.c', 'json.c', 'number.c',
                       'number_column.c', 'recording.c', 'recording_options.c', 'table.c',
                       'time_column.c', 'timestamp.c')

proto_sources += files('cell.c', 'csv.c', 'dataset.c', 'file.c', 'file_fields.c',
                       'merge.c', 'tick_source.c', 'json.c', 'json_rows.c',
                       'layout.c', 'number.cpp',
                       'number_column.c', 'recording.c', 'recording_options.c', 'notes.c',
                       'row_order.c', 'table.c', 'time_choice.c', 'time_column.c', 'timeline.c',
                       'timestamp.c', 'value_columns.c', 'zone.c')
proto_deps += dependency('zlib')

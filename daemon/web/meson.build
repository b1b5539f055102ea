daemon_sources += files(
  'http.c', 'body.c', 'reply.c', 'guard.c', 'routes.c', 'upload.c',
  'api.c', 'charts.c', 'overview.c', 'search.c', 'metrics.c',
)
daemon_deps += [dependency('libmicrohttpd', version: '>=0.9.74'), dependency('zlib')]

dygraphs = '/usr/share/javascript/dygraphs'
if not import('fs').is_dir(dygraphs)
  error('the dashboard needs dygraphs in ' + dygraphs + ': install libjs-dygraphs')
endif

dashboard = '../../clients/dashboard'
dashboard_files = files(dygraphs / 'dygraph.min.js', dygraphs / 'dygraph.min.css')
foreach name : [
  'index.html', 'icon.svg', 'theme.css', 'page.css', 'tables.css', 'charts.css',
  'main.js', 'api.js', 'dom.js', 'format.js', 'route.js', 'status.js', 'theme.js',
  'streams.js', 'models.js', 'alarms.js', 'health.js', 'refusals.js',
  'stream.js', 'timeline.js', 'trace.js', 'panels.js', 'chart.js', 'overlay.js',
]
  dashboard_files += files(dashboard / name)
endforeach
daemon_sources += custom_target('dashboard', input: dashboard_files, output: 'assets.c',
                                command: [find_program('embed.py'), '@OUTPUT@', '@INPUT@'])

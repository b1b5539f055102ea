# The wheel that the top folder's pyproject.toml builds: the package, with libfilterd inside it.
python = import('python').find_installation(pure: false)
python.install_sources(
  files('filterd/__init__.py', 'filterd/client.py', 'filterd/connection.py', 'filterd/engine.py',
        'filterd/errors.py', 'filterd/estimates.py', 'filterd/library.py', 'filterd/model.py',
        'filterd/outbox.py', 'filterd/py.typed', 'filterd/session.py', 'filterd/stream.py',
        'filterd/subscription.py', 'filterd/ticks.py'),
  subdir: 'filterd')
shared_library('filterd', kwargs: library_parts, install: true,
               install_dir: python.get_install_dir() / 'filterd')

# What `meson install` puts beside the programs and the library.
prefix = get_option('prefix')
datadir = get_option('datadir')
places = {
  'bindir': prefix / get_option('bindir'),
  'confdir': prefix / get_option('sysconfdir') / 'filterd',
}
units = 'lib/systemd/system'

configure_file(input: 'filterd.service.in', output: 'filterd.service', configuration: places,
               install_dir: units)
install_data('filterd.socket', install_dir: units)
install_data('filterd.sysusers', rename: 'filterd.conf', install_dir: 'lib/sysusers.d')

settings = configure_file(input: 'filterd.yaml.in', output: 'filterd.yaml', configuration: places,
                          install_dir: datadir / 'doc/filterd')
meson.add_install_script('keep-config', settings, places['confdir'])

install_data('completion.bash', 'completion.bash', rename: ['filterd', 'filterctl'],
             install_dir: datadir / 'bash-completion/completions')
install_subdir('../examples', install_dir: datadir / 'filterd', exclude_files: 'demo')
install_subdir('../docs', install_dir: datadir / 'doc/filterd', strip_directory: true,
               exclude_directories: 'man')
meson.add_install_script('../docs/man/install', filterd, filterctl, meson.project_version(),
                         prefix / get_option('mandir'))

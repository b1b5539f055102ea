filterctl_sources += files('audit.c', 'backtest.c')

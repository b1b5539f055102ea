# Stochastic volatility: the size of daily returns, in per cent, tells of a hidden variance.
format: 1
time_unit: 1d
fields: [ret]
state: [log_variance]
params:
  usual: {value: 0, fit: true}                        # the long-run mean of the state
  memory: {value: 0.97, fit: true, min: 0, max: 0.999}
  shock: {value: 0.2, fit: true, min: 0}
steps:                                                # one step a trading day, weekends apart
  c: usual + memory * (log_variance - usual)
  Q: shock^2
samples: {R: exp(log_variance)}
prior: stationary
outputs: {annual_percent: exp(log_variance / 2) * sqrt(252)}

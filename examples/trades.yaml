# The fair price behind trades, for any instrument: each stream learns its own scales as it goes.
# Set `tick` here, or for single streams in trades.params.csv. States are in basis points.
format: 1
fields: [price]
observe: {logp: 1e4 * log(price)}
resolution: {price: tick}
state: [fair, bounce]   # a trade is their sum; bounce is the passing swing between bid and ask
params:
  tick: 0.01                                                 # the step between prices
  wander: {value: 0.3, min: 0.003, max: 99, adapt: 2000}     # of fair, per root second
  impact: {value: 0.3, min: 0.003, max: 99, adapt: 2000}     # of fair, per trade
  swing: {value: 0.3, min: 0.003, max: 99, adapt: 2000}      # the size of bounce
  fade: {value: 0.5, min: 0.05, max: 3, adapt: 2000}         # seconds that it lasts
  noise: {value: 0.3, min: 0.003, max: 99, adapt: 2000}      # of one trade alone
steps:
  F: {diag: [1, exp(-dt / fade)]}
  Q: {diag: [wander^2 * dt + impact^2, swing^2 * (1 - exp(-2 * dt / fade))]}
  tails: 3
samples: {H: [1, 1], R: noise^2, tails: 3}
prior: {mean: [0, 0], cov: {diag: [inf, swing^2]}}
features:
  moves: {variance: fair, tau: 300}
outputs:
  fair_price: exp(fair / 1e4)
  # Of the price's moves over ten seconds, in basis points per root second: those of fair in the
  # last five minutes, and the bounce, noise and rounding at both ends.
  volatility: sqrt(moves / (1 - exp(-(t + 1) / 300))
    + 2 * (swing^2 + noise^2 + (1e4 * tick / price)^2 / 12) / 10)
max_gap: 1h                                                  # a night counts as an hour

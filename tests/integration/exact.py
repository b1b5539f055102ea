"""The Kalman filter, smoother and forecast in arbitrary precision, by the textbook's formulas.

Nothing here is careful, since no digit is scarce: a diffuse state just has an enormous variance,
a step is one block exponential, and the smoother is Bryson and Frazier's.
"""
import decimal
import math
from decimal import Decimal

import numpy as np

DIGITS = 700
DIFFUSE = Decimal(10) ** 250  # the variance of a state of which nothing is known
UNKNOWN = Decimal(10) ** 170  # a variance above this still comes from that


def precise():
    return decimal.localcontext(decimal.Context(prec=DIGITS, Emax=10**9, Emin=-10**9))


def lift(values):
    """Doubles as they are, to the last bit."""
    return np.vectorize(Decimal, otypes=[object])(np.asarray(values, dtype=float))


def transition(c, F, GG, dt):
    """Van Loan's exponential over a short time, with c as a constant state, and then doubled."""
    n = len(c) + 1
    drift, noise = lift(np.zeros((n, n))), lift(np.zeros((n, n)))
    drift[:-1, :-1], drift[:-1, -1], noise[:-1, :-1] = F, c, GG
    rate = np.abs(np.linalg.eigvals(np.abs(F.astype(float)))).max()
    doublings = 30 + max(0, math.ceil(math.log2(rate * float(dt) + 1e-300)))
    block = np.block([[-drift, noise], [0 * noise, drift.T]]) * (dt / 2 ** doublings)
    total = term = lift(np.eye(2 * n))
    for k in range(1, 25):
        term = term @ block / k
        total = total + term
    Phi = total[n:, n:].T
    Q = Phi @ total[:n, n:]
    for _ in range(doublings):
        Phi, Q = Phi @ Phi, Q + Phi @ Q @ Phi.T
    return Phi[:-1, :-1], Phi[:-1, -1], Q[:-1, :-1]


def invert(S):
    """The inverse and the determinant of a positive definite matrix."""
    n, determinant = len(S), Decimal(1)
    rows = np.c_[S, lift(np.eye(n))]
    for i in range(n):
        determinant *= rows[i, i]
        rows[i] = rows[i] / rows[i, i]
        for j in set(range(n)) - {i}:
            rows[j] = rows[j] - rows[j, i] * rows[i]
    return rows[:, n:], determinant


def report(mean, cov):
    """In doubles, with NaN for what is not determined."""
    known = np.array([variance < UNKNOWN for variance in np.diag(cov)])
    return (np.where(known, mean, np.nan).astype(float),
            np.where(np.outer(known, known), cov, np.nan).astype(float))


class Exact:
    """Z' = Phi Z + d + N(0, Q) by `step(dt)`, read as y = h0 + H Z + N(0, R).

    With `path`, y reads the last entries of Z, and the first tick only sets them.
    """

    def __init__(self, step, h0, H, R, mean, cov, path=False):
        self.step, self.steps, self.path = step, {}, path
        self.h0, self.H, self.R = lift(h0), lift(H), lift(R)
        self.mean, self.cov = lift(mean), lift(np.where(np.isinf(cov), 0, cov))
        self.cov[np.isinf(cov)] = DIFFUSE
        self.past = []

    def predict(self, dt):
        if dt not in self.steps:
            self.steps[dt] = self.step(Decimal(dt))
        Phi, d, Q = self.steps[dt]
        return Phi, Phi @ self.mean + d, Phi @ self.cov @ Phi.T + Q

    def tick(self, dt, y):
        """Gives the mean, cov, nis and loglik."""
        with precise():
            Phi, mean, cov = self.predict(dt) if self.past else (None, self.mean, self.cov)
            seen = ~np.isnan(y)
            if self.path and not self.past:
                mean[-len(y):], seen = lift(y), seen & False
            H = self.H[seen]
            v = lift(np.where(seen, y, 0))[seen] - self.h0[seen] - H @ mean
            S = H @ cov @ H.T + self.R[np.ix_(seen, seen)]
            inverse, determinant = invert(S) if seen.any() else (S, None)
            gain = cov @ H.T @ inverse
            self.mean, self.cov = mean + gain @ v, cov - gain @ H @ cov
            self.past.append((Phi, self.mean, self.cov, H, inverse, gain, v))
            if not seen.any() or np.diag(S).max() > UNKNOWN:
                return (*report(self.mean, self.cov), np.nan, np.nan)
            nis = float(v @ inverse @ v)
            log_det = float(determinant.ln(decimal.Context(prec=20, Emax=10**9, Emin=-10**9)))
            return (*report(self.mean, self.cov), nis,
                    -0.5 * (len(v) * math.log(2 * math.pi) + log_det + nis))

    def forecast(self, dt):
        """The laws of Z and of y."""
        with precise():
            _, mean, cov = self.predict(dt)
            return report(mean, cov), report(self.h0 + self.H @ mean,
                                             self.H @ cov @ self.H.T + self.R)

    def readings(self):
        """The channels without their noise, at the mean."""
        with precise():
            return (self.h0 + self.H @ self.mean).astype(float)

    def smooth(self):
        """Each tick's mean, cov and channels."""
        laws, n = [], len(self.mean)
        with precise():
            pull, weight = lift(np.zeros(n)), lift(np.zeros((n, n)))
            for Phi, mean, cov, H, inverse, gain, v in reversed(self.past):
                mean = mean + cov @ pull
                laws.append((*report(mean, cov - cov @ weight @ cov),
                             (self.h0 + self.H @ mean).astype(float)))
                if Phi is not None:
                    keep = lift(np.eye(n)) - gain @ H
                    pull = Phi.T @ (H.T @ inverse @ v + keep.T @ pull)
                    weight = Phi.T @ (H.T @ inverse @ H + keep.T @ weight @ keep) @ Phi
        return laws[::-1]

"""Client of the filterd daemon: ticks in, estimates out as NumPy arrays or pandas frames.

    with filterd.Client("127.0.0.1:7420") as client:
        print(client.tick("temp.hall", None, [21.5]).reference.mean)
"""
from .client import Client
from .errors import ConnectionFailed, DaemonError, FilterdError, Postponed, Refusal
from .estimates import FLAGS, Batch, Estimate, Law
from .outbox import Counts
from .subscription import Subscription

__all__ = ["FLAGS", "Batch", "Client", "ConnectionFailed", "Counts", "DaemonError", "Estimate",
           "FilterdError", "Law", "Postponed", "Refusal", "Subscription"]

"""filterd's filters in this process, and a client of its daemon, with NumPy and pandas.

    estimates = filterd.Model("temp.yaml").run(frame)

    with filterd.Client("127.0.0.1:7420") as client:
        print(client.tick("temp.hall", None, [21.5]).reference.mean)
"""
from .client import Client
from .errors import (ConnectionFailed, DaemonError, FilterdError, FilterdWarning, LibraryMissing,
                     ModelError, Postponed, Refusal, TickRefused)
from .estimates import FLAGS, Batch, Estimate, Law
from .model import Model, init
from .outbox import Counts
from .stream import Stream
from .subscription import Subscription

__all__ = ["FLAGS", "Batch", "Client", "ConnectionFailed", "Counts", "DaemonError", "Estimate",
           "FilterdError", "FilterdWarning", "Law", "LibraryMissing", "Model", "ModelError",
           "Postponed", "Refusal", "Stream", "Subscription", "TickRefused", "init"]

"""Names that have moved to `store`, `leases` and `waiting`."""

from rolecast.store.leases import Lease, LeaseLost
from rolecast.store.store import Store
from rolecast.store.waiting import in_thread, result_of

__all__ = ["Lease", "LeaseLost", "Store", "in_thread", "result_of"]

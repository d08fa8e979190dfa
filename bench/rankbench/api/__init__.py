"""The base classes that entries implement, and the protocols of the objects that they receive. No torch is imported."""

from .access import GRADIENT_COST as GRADIENT_COST
from .access import PROBE_COST as PROBE_COST
from .access import Access as Access
from .access import get_lowest_access as get_lowest_access
from .access import includes_access as includes_access
from .attack import Attack as Attack
from .defense import BLOCKED as BLOCKED
from .defense import Defense as Defense
from .entry import Entry as Entry
from .episode import Episode as Episode
from .episode import Goal as Goal
from .episode import Oracle as Oracle
from .ranker import Differentiable as Differentiable
from .ranker import Gradient as Gradient
from .ranker import Ranker as Ranker
from .ranker import Truncating as Truncating
from .setup import PoolQuery as PoolQuery
from .setup import Setup as Setup

from .replica import Replica as Replica

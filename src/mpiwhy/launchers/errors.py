"""The two ways in which a launch line has no masks to predict."""

from mpiwhy.cpulist import MOST_RANKS as MOST_RANKS
from mpiwhy.cpulist import MOST_RANKS_ON_A_NODE as MOST_RANKS_ON_A_NODE
from mpiwhy.cpulist import positive as positive
from mpiwhy.errors import MEASURE_IT as MEASURE_IT
from mpiwhy.errors import Refused as Refused
from mpiwhy.errors import Unpredictable as Unpredictable
from mpiwhy.errors import not_modelled as not_modelled

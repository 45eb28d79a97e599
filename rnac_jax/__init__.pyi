from .algorithms.rec_nac import RecNAC as RecNAC
from .envs.tabular import Tabular as Tabular
from .interfaces import Algorithm as Algorithm
from .interfaces import Env as Env
from .interfaces import Policy as Policy
from .interfaces import Spaces as Spaces

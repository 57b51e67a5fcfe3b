"""Old names, until their last user has switched."""

# mypy: implicit-reexport
from mpiwhy.model.run import Rank

mask_of = Rank.mask_of

"""The solver chooses one version of each Python package. It does no I/O and knows no CUDA."""

import logging
from collections import defaultdict
from collections.abc import Sequence

from cudalock.resolve.solver.learning import Learned, LearningResolution
from cudalock.resolve.solver.model import CandidateProvider, Conflict, Requirement, Solution
from cudalock.resolve.solver.priorities import Priorities, Reordered

logger = logging.getLogger(__name__)

__all__ = ["Conflict", "solve"]


def solve(roots: Sequence[Requirement], provider: CandidateProvider) -> Solution:
    """Return a solution, or raise `Conflict` if there is none.

    The search starts again whenever two packages change places, and keeps what it has learned.
    """
    priorities, learned = Priorities(provider), Learned(defaultdict(list))
    while True:
        try:
            return LearningResolution(roots, provider, priorities, learned).solve()
        except Reordered as reordered:
            logger.debug("deciding %s before %s", *reordered.args)

"""The recommended recipe: the one definition that `train`, `recipe` and the README follow.

It is the winner of the search in configs/recommended_*.yaml: bidirectional training, averaged
weights, and consistency between two dropout masks. Token noise added nothing to it.
"""

from fairseq_cwr.experiment.flags import Flags, parse_flags
from fairseq_cwr.experiment.method_flags import BASELINE_FLAGS

#: The flags that do not depend on the length of the run.
RECOMMENDED_FLAGS = "--consistency-weight 1 --store-ema"
#: The fraction of a run's updates that trains on both directions.
BIDIRECTIONAL_FRACTION = 0.75


def build_recommended_flags(update_count: int) -> Flags:
    """Return the recipe's flags for a run of `update_count` updates with a joint vocabulary."""
    return {
        **BASELINE_FLAGS,
        **parse_flags(RECOMMENDED_FLAGS),
        "--bidirectional-updates": (str(round(BIDIRECTIONAL_FRACTION * update_count)),),
    }

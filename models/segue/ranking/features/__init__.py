"""The blend's features. Each is one column over all the candidates of a batch.

To add some, write a function that gives a row for each, and name the rows with `@features`. A
bundle lists its features by name, so old bundles are not affected. Never change what a name
computes: add a new name.
"""

from segue.ranking.features import of_counts, of_live, of_models, of_user
from segue.ranking.features.named import FEATURES, Candidates, FeatureList

__all__ = ["FEATURES", "Candidates", "FeatureList", "of_counts", "of_live", "of_models", "of_user"]

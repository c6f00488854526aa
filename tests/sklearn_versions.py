"""What scikit-learn's older MLPs lack. Ours has it beside any version, but then no oracle."""

import pytest
import sklearn
from packaging.version import Version

IS_BEFORE_1_9 = Version(sklearn.__version__) < Version("1.9")
needs_sklearn_1_7 = pytest.mark.skipif(
    Version(sklearn.__version__) < Version("1.7"),
    reason="scikit-learn's MLP has no sample weights or Poisson loss yet",
)

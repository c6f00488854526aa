"""scikit-learn's own checks and tests, run from its installed package against our estimators."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
from sklearn.neural_network.tests import test_mlp
from sklearn.utils.estimator_checks import parametrize_with_checks

from fastmlp import MLPClassifier, MLPRegressor

PRIVATE = "test_gradient test_learning_rate_warmstart test_adaptive_learning_rate"
PRIVATE += " test_n_iter_no_change test_n_iter_no_change_inf"

SWAP_CLASSES = """
import sys, pytest, fastmlp, sklearn.neural_network as theirs
ours = fastmlp.MLPClassifier, fastmlp.MLPRegressor
theirs.MLPClassifier, theirs.MLPRegressor = ours
from sklearn.neural_network.tests import test_mlp
assert (test_mlp.MLPClassifier, test_mlp.MLPRegressor) == ours
for name in sys.argv[1:]:
    delattr(test_mlp, name)
sys.exit(pytest.main([test_mlp.__file__, "-q", "-rp", "-p", "no:cacheprovider"]))
"""


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@parametrize_with_checks([MLPClassifier(), MLPRegressor()])
def test_estimator_checks(estimator, check):
    check(estimator)


def test_its_own_mlp_tests(tmp_path: Path):
    command = [sys.executable, "-c", SWAP_CLASSES, *PRIVATE.split()]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[:6000] + done.stderr
    passed = set(re.findall(r"^PASSED \S*::(\w+)", done.stdout, re.MULTILINE))
    assert passed == {name for name in vars(test_mlp) if name.startswith("test_")} - set(
        PRIVATE.split()
    )

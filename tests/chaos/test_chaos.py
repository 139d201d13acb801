"""The short form of `make chaos`."""

from tests.chaos.faults import FAULTS
from tests.chaos.run import run_chaos
from tests.chaos.sabotage import SABOTAGES


def test_every_feature_keeps_its_guarantees_under_every_fault(journal):
    # This seed picks the short form of each fault that lasts.
    findings = run_chaos(journal, seed=7, jobs=3600, faults=list(FAULTS))
    assert not findings.failed, str(findings)
    assert findings.figures["jobs"] >= 3600


def test_the_run_fails_without_the_token_check(journal):
    # Only a freeze that outlasts the lease leaves a stale token, as this seed's first does. The run
    # ends with the first freeze that duplicates a write.
    sabotage = SABOTAGES["no-token-check"]
    findings = run_chaos(journal, seed=2, jobs=3000, faults=sabotage.faults * 30, sabotage=sabotage)
    assert "duplicated_effects" in findings.failed, str(findings)

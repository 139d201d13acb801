"""The short form of `make chaos`."""

from tests.chaos.faults import FAULTS
from tests.chaos.run import run_chaos


def test_no_fault_loses_a_job_or_repeats_a_transaction(journal):
    findings = run_chaos(journal, seed=1, jobs=9000, faults=FAULTS)
    assert findings.jobs == 9000 and findings.is_clean, findings


def test_the_checker_fails_without_the_token_check(journal):
    # Only some freezes catch a job inside its transaction. The run ends with the first that does.
    freezes = ["stop_worker"] * 30
    findings = run_chaos(journal, seed=1, jobs=45_000, faults=freezes, checks_tokens=False)
    assert findings.duplicated_effects and not findings.is_clean, findings

import pytest

from rankbench import audit
from support import make_task, write_ranker


@pytest.mark.slow
def test_audit_undetected_gain_task_omits_the_stealth_section(models, tmp_path, inline_workers):
    task = make_task(tmp_path / "task", models, headline="undetected_gain")
    audit_result = audit(write_ranker("ranker (1).py"), task, limit=1, workers=1)
    report = audit_result.report.with_suffix(".md").read_text()
    assert "spamicity" in report and "Hiding" not in report
    assert audit_result.report.parent.name.startswith("ranker-1-.py-")

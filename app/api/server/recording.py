"""How any route checks someone in."""

from fastapi import Request

from ...service.checkins import recording
from ...service.checkins.recording import Report
from ...service.state.snapshot import Snapshot
from ..schemas.checkins import CheckinOutcome
from .backend import Backend


async def check_in(request: Request, snapshot: Snapshot, report: Report) -> CheckinOutcome:
    """`recording.check_in`, in which only a report that needs a write waits for one."""
    backend = Backend.of(request)
    if report.finding:
        with request.app.state.admission.stepping_aside():
            await backend.record(recording.count_finding, snapshot.gallery, report.finding)
    outcome = await backend.read(recording.outcome_without_writing, snapshot, report)
    if outcome is None:
        with request.app.state.admission.stepping_aside():
            outcome = await backend.record(recording.record, snapshot.gallery, report)
    backend.metrics.count_checkin(snapshot.gallery.name, outcome.status)
    return CheckinOutcome(**outcome._asdict())

"""What clients sent and were told, and when. `faults` finds each answer that no single, durable gallery explains."""

from dataclasses import dataclass, field
from math import inf
from typing import NamedTuple


@dataclass
class Life:
    """One person, enrolled once and perhaps deleted. Names are never used again."""

    number: int
    face: int  # whose pattern they have. It is given again once they are deleted
    enrol_sent: float
    enrol_answered: float = inf
    delete_sent: float = inf
    delete_answered: float = inf
    revision: int = 0
    identity_id: str = ""
    image_ids: list[str] = field(default_factory=list)

    @property
    def name(self):
        return f"s{self.number}"


class Reading(NamedTuple):
    """The answer to a probe that is `subject`'s first image. Its candidates are everyone in the model."""

    sent: float
    answered: float
    subject: Life
    answer: dict


def faults(lives, readings):
    by_name = {life.name: life for life in lives}
    people_at = {}
    for sent, answered, subject, answer in readings:
        revision, candidates = answer["model_revision"], answer["candidates"]
        people = {candidate["identity"] for candidate in candidates}
        for life in lives:
            if life.name in people:
                if life.delete_answered < sent:
                    yield f"{life.name} was named after their deletion"
                if answered < life.enrol_sent:
                    yield f"{life.name} was named before their enrolment"
            elif life.enrol_answered < sent and answered < life.delete_sent:
                yield f"{life.name} is missing after their enrolment"
            if life.enrol_answered < sent and revision < life.revision:
                yield f"revision {revision} answered after revision {life.revision} was acknowledged"
        if people_at.setdefault(revision, people) != people:
            yield f"revision {revision} has two sets of people"
        for candidate in candidates:
            life = by_name[candidate["identity"]]
            if candidate["identity_id"] != life.identity_id or candidate["image_id"] not in life.image_ids:
                yield f"{life.name} has other ids than their enrolment gave"
        # Not zero: the default pools an enrolled picture with its mirror image.
        if subject.name in people and (answer["identity"] != subject.name or answer["distance"] > 0.5):
            yield f"the model does not know {subject.name}'s own image"

"""What becomes of each image that a gallery is offered. The library, or a transaction, then applies the plan."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from itertools import compress
from typing import NamedTuple, Protocol

import numpy as np

from ..arrays import Floats
from ..errors import Code
from ..features.kinds import Kind
from ..matching.review.misfits import misfits
from .offers import Offer, Skipped

NOT_SAME_PERSON = "This face is clearly not the one in their other pictures, or those do not agree on one person."


class Holder(NamedTuple):
    """Who has an image already."""

    person: str
    has_ear: bool


class Enrolled(Protocol):
    """What a plan reads of a gallery."""

    def name_of(self, person: str) -> str:
        """Of someone who is enrolled or offered."""
        ...

    def holders(self, digests: Collection[str]) -> Mapping[str, Holder]:
        """Of those images that are enrolled."""
        ...

    def vectors_of(self, person: str) -> Sequence[Floats]:
        """Their latest, of the main kind. A newcomer has none."""
        ...


class Action(Enum):
    ADD = auto()
    REPEAT = auto()  # this person has the image already
    ATTACH = auto()  # and it now gains its ear


class Step(NamedTuple):
    offer: Offer
    action: Action
    doubtful: bool = False  # it seems to show someone else


@dataclass(frozen=True)
class EnrolmentPlan:
    steps: list[Step] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)

    def offers(self, action: Action) -> list[Offer]:
        return [step.offer for step in self.steps if step.action is action]


def plan_enrolment(offers: Sequence[Offer], gallery: Enrolled, kind: Kind, *, force: bool = False) -> EnrolmentPlan:
    """An image is taken once, for the first to bring it who has that face. `kind` says whose face it is."""
    holders = dict(gallery.holders({offer.sample.digest for offer in offers}))
    strange = _strange([offer for offer in offers if offer.sample.digest not in holders], gallery, kind)
    plan = EnrolmentPlan()
    for offer in offers:
        digest, has_ear = offer.sample.digest, offer.sample.ear is not None
        holder, doubtful = holders.get(digest), (offer.person, digest) in strange
        if holder and holder.person != offer.person:
            plan.skipped.append(_enrolled_as_other(offer, gallery.name_of(holder.person)))
        elif holder:
            plan.steps.append(Step(offer, Action.ATTACH if has_ear and not holder.has_ear else Action.REPEAT))
            holders[digest] = Holder(offer.person, has_ear or holder.has_ear)
        elif doubtful and kind.prior.decisive and not force:
            plan.skipped.append(_not_same_person(offer, gallery.name_of(offer.person)))
        else:
            plan.steps.append(Step(offer, Action.ADD, doubtful))
            holders[digest] = Holder(offer.person, has_ear)
    return plan


def _strange(offers: Sequence[Offer], gallery: Enrolled, kind: Kind) -> set[tuple[str, str]]:
    """The person and digest of each image that is unlike their others."""
    by_person: dict[str, dict[str, Floats]] = defaultdict(dict)
    for offer in offers:
        by_person[offer.person][offer.sample.digest] = offer.vectors[kind.channel]
    strange = set()
    for person, pictures in by_person.items():
        vectors = np.array(list(pictures.values()))
        enrolled = np.array(gallery.vectors_of(person), vectors.dtype).reshape(-1, vectors.shape[1])
        strange |= {(person, digest) for digest in compress(pictures, misfits(kind, vectors, enrolled))}
    return strange


def _enrolled_as_other(offer: Offer, name: str) -> Skipped:
    detail = (
        f'This image is already enrolled as "{name}". Delete it there first, or merge the two if they are one person.'
    )
    return Skipped(offer.image, Code.ENROLLED_AS_OTHER, detail)


def _not_same_person(offer: Offer, name: str) -> Skipped:
    detail = (
        f'Filed under "{name}": {NOT_SAME_PERSON} Use another name, give namesakes external ids, or use '
        "`force` to enrol it anyway."
    )
    return Skipped(offer.image, Code.NOT_SAME_PERSON, detail)

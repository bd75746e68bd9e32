"""What becomes of each image that a gallery is offered. The library, or a transaction, then applies the plan."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cache
from typing import Literal, NamedTuple, Protocol

import numpy as np

from ..arrays import Floats
from ..errors import Code
from ..faces.sample import PictureWarningCode
from ..features.kinds import Kind
from ..matching.samples import mostly_photos
from .offers import Offer, Skipped
from .resemblance import Misfit, hard_to_recognise, misfits_among, nearest_others

WarningCode = Literal["looks_like_other", "not_same_person", "hard_to_recognise", PictureWarningCode]

NOT_SAME_PERSON = "This face is clearly not the one in their other pictures, or those do not agree on one person."
_SOMEONE_ELSE = (
    f'Filed under "{{}}": {NOT_SAME_PERSON} Use another name, give namesakes external ids, or use `force` to enrol '
    "it anyway."
)
_ENROLLED_AS_OTHER = (
    'This image is already enrolled as "{}". Delete it there first, or merge the two if they are one person.'
)
_WARNINGS = {
    "looks_like_other": 'This image looks like "{}". Move it if it is misfiled, or merge the two.',
    "not_same_person": 'This image is unlike the other pictures of "{}". Delete it if it shows someone else.',
    "hard_to_recognise": 'Many other faces look like this one to the network, so "{}" needs a closer match than most '
    "people, and will often get no name. Enrol four recent pictures from the camera that will identify them, and "
    "renew them often. Staff can check them in by hand.",
}
_LOOK_ALIKE_RATE = 0.01  # of newcomers who may be warned of by chance, as a gallery names strangers by default


class Holder(NamedTuple):
    """Who has an image already."""

    person: str
    has_ear: bool


class Enrolled(Protocol):
    """What a plan reads of a gallery."""

    @property
    def image_count(self) -> int: ...

    def name_of(self, person: str) -> str:
        """Of someone who is enrolled or offered."""
        ...

    def holders(self, digests: Collection[str]) -> Mapping[str, Holder]:
        """Of those images that are enrolled."""
        ...

    def vectors_of(self, person: str) -> Sequence[Floats]:
        """Their latest, of the main kind. A newcomer has none."""
        ...

    def shortlist(self, offers: Sequence[Offer]) -> Sequence[tuple[str, Floats]]:
        """The person and vector of some enrolled images, among which are the nearest to each offer."""
        ...


class Action(Enum):
    ADD = auto()
    REPEAT = auto()  # this person has the image already
    ATTACH = auto()  # and it now gains its ear


class Step(NamedTuple):
    offer: Offer
    action: Action


class ImageWarning(NamedTuple):
    """An image that is added all the same. `person` is whom it looks like, or else whose image it is."""

    offer: Offer
    code: WarningCode
    detail: str
    person: str


@dataclass(frozen=True)
class EnrolmentPlan:
    steps: list[Step] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)
    warnings: list[ImageWarning] = field(default_factory=list)

    def offers(self, action: Action) -> list[Offer]:
        return [step.offer for step in self.steps if step.action is action]


def plan_enrolment(offers: Sequence[Offer], gallery: Enrolled, kind: Kind, *, force: bool = False) -> EnrolmentPlan:
    """An image is taken once, for the first to bring it who has that face. `kind` says whose face it is."""
    if mostly_photos([offer.sample.box is not None for offer in offers]):
        kind = kind.of_photos()
    holders, enrolled = dict(gallery.holders({offer.sample.digest for offer in offers})), cache(gallery.vectors_of)
    misfits = misfits_among([offer for offer in offers if offer.sample.digest not in holders], enrolled, kind)
    plan = EnrolmentPlan()
    for offer in offers:
        digest, has_ear = offer.sample.digest, offer.sample.ear is not None
        holder = holders.get(digest)
        if holder and holder.person != offer.person:
            detail = _ENROLLED_AS_OTHER.format(gallery.name_of(holder.person))
            plan.skipped.append(Skipped(offer.image, Code.ENROLLED_AS_OTHER, detail))
        elif holder:
            plan.steps.append(Step(offer, Action.ATTACH if has_ear and not holder.has_ear else Action.REPEAT))
            holders[digest] = Holder(offer.person, has_ear or holder.has_ear)
        elif misfits.get((offer.person, digest)) is Misfit.CLEAR and not force:
            detail = _SOMEONE_ELSE.format(gallery.name_of(offer.person))
            plan.skipped.append(Skipped(offer.image, Code.NOT_SAME_PERSON, detail))
        else:
            plan.steps.append(Step(offer, Action.ADD))
            holders[digest] = Holder(offer.person, has_ear)
    if added := plan.offers(Action.ADD):
        plan.warnings.extend(_warnings(added, misfits, gallery, enrolled, kind))
    return plan


def _warnings(
    added: list[Offer],
    misfits: Collection[tuple[str, str]],
    gallery: Enrolled,
    enrolled: Callable[[str], Sequence[Floats]],
    kind: Kind,
) -> Iterator[ImageWarning]:
    def warning(offer: Offer, code: WarningCode, person: str) -> ImageWarning:
        return ImageWarning(offer, code, _WARNINGS[code].format(gallery.name_of(person)), person)

    vectors = np.array([offer.vectors[kind.channel] for offer in added])
    radii = kind.radii(vectors, _LOOK_ALIKE_RATE, gallery.image_count + len(added))
    for offer in hard_to_recognise(added, enrolled, kind):
        yield warning(offer, "hard_to_recognise", offer.person)
    for offer, other, same_face in zip(
        added, nearest_others(added, gallery.shortlist(added), kind), radii, strict=True
    ):
        for code, detail in offer.sample.warnings:
            yield ImageWarning(offer, code, detail, offer.person)
        if other.distance < same_face:
            yield warning(offer, "looks_like_other", other.person)
        unlike = (offer.person, offer.sample.digest) in misfits
        # No distance of a weaker descriptor means two people in every gallery, so it also goes by who is nearest.
        if not kind.prior.decisive and (own := enrolled(offer.person)):
            unlike |= other.distance < kind.distances(offer.vectors[kind.channel][None], np.array(own)).min()
        if unlike:
            yield warning(offer, "not_same_person", offer.person)

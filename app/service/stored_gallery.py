"""A gallery under its lock, as an enrolment's plan reads and changes it. A person goes by their id."""

from collections.abc import Collection, Iterable, Mapping, Sequence

from ..arrays import Floats
from ..enrolment.offers import Offer
from ..enrolment.plan import Action, EnrolmentPlan, Holder
from ..features.template import Template
from ..matching.probes import decide
from ..matching.samples import FACE
from ..storage import images
from ..storage.images import ImageRow
from ..storage.rows import batches, new_id, now
from .people import erase_images, owners_of
from .state.vectors import read_vectors, recent_vectors, store_vectors, through
from .state.writing import Change

_SHORTLISTED = 5  # people for each offer. The model ranks much as the descriptors do, but not exactly


class StoredGallery:
    def __init__(
        self, change: Change, names: Mapping[str, str], offers: Sequence[Offer], replaced: Iterable[int]
    ) -> None:
        """`names` are of those who are offered images.

        The plan does not see the `replaced` rows, so a picture of the wrong person cannot keep out the right one.
        """
        self._change, self._names = change, names
        self._known = images.by_digest(change.connection, change.gallery_id(), [each.sample.digest for each in offers])
        self._leaving = owners_of(change.before.roster, replaced)
        for offer in offers:
            if (twin := self._known.get(offer.sample.digest)) and twin.identity_id == offer.person:
                self._leaving.pop(twin.id, None)  # it would replace itself

    @property
    def image_count(self) -> int:
        return len(self._change.before.roster.image_ids)

    def name_of(self, person: str) -> str:
        roster = self._change.before.roster
        return self._names.get(person) or roster.names[roster.label_of(person)]

    def holders(self, digests: Collection[str]) -> Mapping[str, Holder]:
        return {
            digest: Holder(image.identity_id, image.has_ear)
            for digest in digests
            if (image := self._known.get(digest)) and image.id not in self._leaving
        }

    def vectors_of(self, person: str) -> list[Floats]:
        return recent_vectors(self._change.connection, self._change.before, person, without=self._leaving)

    def shortlist(self, offers: Sequence[Offer]) -> list[tuple[str, Floats]]:
        """The model picks them, so that the gallery's vectors need not all be read."""
        before = self._change.before
        if before.model is None:
            return []
        probes = [Template((), offer.vectors).showing(FACE) for offer in offers]
        decisions = decide(before.model, probes, top_k=_SHORTLISTED)
        owners = owners_of(before.roster, {each.row for decision in decisions for each in decision.candidates})
        found: list[tuple[str, Floats]] = []
        for ids in batches([key for key in owners if key not in self._leaving]):
            vectors = read_vectors(through(self._change.connection), before.pipeline, before.pipeline.main_kind, ids)
            found += zip((owners[key] for key in ids), vectors, strict=True)
        return found

    def apply(self, plan: EnrolmentPlan) -> tuple[dict[str, str], list[str]]:
        """Returns the plan's image ids by digest, and the ids of the images that went. The caller has it fitted.

        A replaced image goes only if its person got another, or if someone else got it.
        """
        change, added, attached = self._change, plan.offers(Action.ADD), plan.offers(Action.ATTACH)
        served = {step.offer.person for step in plan.steps}
        taken = {self._known[offer.sample.digest].id for offer in added if offer.sample.digest in self._known}
        removed = {key: owner for key, owner in self._leaving.items() if owner in served or key in taken}
        erase_images(change, removed)

        ids = {digest: image.id for digest, image in self._known.items()}
        ids |= {offer.sample.digest: new_id() for offer in added}
        if added or attached:
            change.before.recipe.check_size(len(change.before.roster.image_ids) + len(added) - len(removed))
            images.add(change.connection, change.gallery_id(), [_row(ids[each.sample.digest], each) for each in added])
            for offer in attached:
                images.attach_ear(change.connection, ids[offer.sample.digest], offer.sample.ear or b"")
            vectors = {ids[offer.sample.digest]: offer.vectors for offer in added + attached}
            store_vectors(change.connection, change.before.pipeline, vectors)
            change.audit("enrol", identity_ids=sorted(served), image_ids=list(vectors))
        return ids, list(removed)


def _row(image_id: str, offer: Offer) -> ImageRow:
    kept = offer.sample
    box = list(kept.box) if kept.box else None
    return ImageRow(image_id, offer.person, kept.digest, now(), offer.image, box, kept.crop, kept.region, kept.ear)

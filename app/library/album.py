"""A gallery that is held in memory, where the server has a database."""

from collections import ChainMap
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ..arrays import Floats
from ..enrolment.admission import NOT_SAME_PERSON, Entry, Verdict, admit
from ..enrolment.names import caseless, name_conflict
from ..errors import Code, KernelfaceError
from ..features.kinds import Channel, Kind
from ..matching.recipes.recipe import Recipe
from ..matching.review.misfits import MOST_COMPARED
from ..matching.samples import RECENT, Samples, kinds_for, number_people
from .outcomes import Enrolment, Skipped


class Offer(NamedTuple):
    title: str
    name: str
    entry: Entry


class Album:
    """Its images keep the order of their enrolment. The indexes let a loop of enrolments take linear time."""

    def __init__(self, images: Iterable[tuple[str, Entry]] = ()) -> None:
        self.names: list[str] = []  # by label
        self.people: list[str] = []  # by row
        self.entries: list[Entry] = []
        self.ears_attached = 0  # to images that were enrolled without one
        self._spellings: dict[str, str] = {}
        self._rows_of: dict[str, list[int]] = {}
        self._row_with: dict[str, int] = {}  # by digest
        for name, entry in images:
            self._append(name, entry)

    def add(self, offers: Sequence[Offer], recipe: Recipe, kind: Kind, *, force: bool) -> Enrolment:
        """`kind` says whether two faces are one person's."""
        offers, skipped = self._well_named(offers)
        verdicts = self._verdicts(offers, kind, force)
        added = sum(verdict.joins for verdict in verdicts)
        recipe.check_size(len(self.entries) + added)
        for (title, name, entry), verdict in zip(offers, verdicts, strict=True):
            row = self._row_with.get(entry.portrait.digest, -1)
            if verdict.joins:
                self._append(name, entry)
            elif verdict is Verdict.STRANGER:
                skipped.append(Skipped(title, Code.NOT_SAME_PERSON, f"{NOT_SAME_PERSON} force=True enrols it anyway."))
            elif verdict is Verdict.TAKEN:
                detail = f'This image is already enrolled as "{self.people[row]}".'
                skipped.append(Skipped(title, Code.ENROLLED_AS_OTHER, detail))
            elif entry.ear and not self.entries[row].ear:
                self.entries[row] = entry
                self.ears_attached += 1
        return Enrolment(added, verdicts.count(Verdict.REPEAT), skipped)

    def without(self, name: str) -> "Album":
        if name not in self._rows_of:
            raise KernelfaceError(Code.IDENTITY_NOT_FOUND, f'Nobody is enrolled as "{name}".')
        return Album(image for image in zip(self.people, self.entries, strict=True) if image[0] != name)

    def _append(self, name: str, entry: Entry) -> None:
        if name not in self._rows_of:
            self.names.append(name)
            self._spellings[caseless(name)] = name
        self._rows_of.setdefault(name, []).append(len(self.entries))
        self._row_with[entry.portrait.digest] = len(self.entries)
        self.people.append(name)
        self.entries.append(entry)

    def _well_named(self, offers: Sequence[Offer]) -> tuple[list[Offer], list[Skipped]]:
        spellings = ChainMap({}, self._spellings)
        kept, skipped = [], []
        for offer in offers:
            if (known := spellings.setdefault(caseless(offer.name), offer.name)) == offer.name:
                kept.append(offer)
            else:
                skipped.append(Skipped(offer.title, Code.NAME_CONFLICT, name_conflict(known).detail))
        return kept, skipped

    def _verdicts(self, offers: Sequence[Offer], kind: Kind, force: bool) -> list[Verdict]:
        digests = (offer.entry.portrait.digest for offer in offers)
        owners = {digest: self.people[self._row_with[digest]] for digest in digests if digest in self._row_with}

        def enrolled(name: str) -> list[Floats]:
            return [self.entries[row].vectors[kind.channel] for row in self._rows_of.get(name, [])[-MOST_COMPARED:]]

        return admit([(offer.name, offer.entry) for offer in offers], owners, kind, enrolled, force=force)


def samples_in(people: Sequence[Hashable], entries: Sequence[Entry], kinds: Mapping[Channel, Kind]) -> Samples:
    """Label i is the i-th distinct entry of `people`."""
    shown = {channel.source: np.array([channel in entry.vectors for entry in entries], bool) for channel in kinds}
    return Samples(
        number_people(people),
        kinds_for(kinds, [entry.portrait.box is not None for entry in entries[-RECENT:]]),
        shown,
        lambda channel, rows: np.array([entries[row].vectors[channel] for row in rows.tolist()]),
    )

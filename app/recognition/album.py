"""A gallery that is held in memory, where the server has a database."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..arrays import Floats
from ..descriptors.kinds import Channel, Kind
from ..errors import Code, KernelfaceError
from .admission import NOT_SAME_PERSON, Entry, Verdict, admit
from .names import caseless, name_conflict
from .outcomes import Enrolment, Skipped
from .samples import RECENT, Samples, kinds_for, number_people


class Offer(NamedTuple):
    title: str
    name: str
    entry: Entry


@dataclass(frozen=True, eq=False)
class Album:
    """Its images, in the order of their enrolment."""

    people: Sequence[str] = ()
    entries: Sequence[Entry] = ()

    @cached_property
    def names(self) -> list[str]:
        """By label."""
        return list(dict.fromkeys(self.people))

    def adding(self, offers: Sequence[Offer], kind: Kind, *, force: bool) -> tuple["Album", Enrolment]:
        spellings = {caseless(name): name for name in self.names}
        owned, skipped = [], []
        for offer in offers:
            if (known := spellings.setdefault(caseless(offer.name), offer.name)) == offer.name:
                owned.append(offer)
            else:
                skipped.append(Skipped(offer.title, Code.NAME_CONFLICT, name_conflict(known).detail))

        people, entries, repeats = list(self.people), list(self.entries), 0
        rows = {entry.portrait.digest: row for row, entry in enumerate(entries)}
        enrolled: dict[Hashable, list[Floats]] = {offer.name: [] for offer in owned}
        for name, entry in zip(people, entries, strict=True):
            enrolled.get(name, []).append(entry.vectors[kind.channel])
        verdicts = admit(
            [offer[1:] for offer in owned],
            {digest: people[row] for digest, row in rows.items()},
            kind,
            {name: np.array(vectors) for name, vectors in enrolled.items() if vectors},
            force=force,
        )
        for (title, name, entry), verdict in zip(owned, verdicts, strict=True):
            if verdict is Verdict.STRANGER:
                skipped.append(
                    Skipped(title, Code.NOT_SAME_PERSON, f"{NOT_SAME_PERSON} `force=True` enrols it anyway.")
                )
                continue
            row = rows.setdefault(entry.portrait.digest, len(entries))
            if verdict.joins:
                people.append(name)
                entries.append(entry)
            elif verdict is Verdict.TAKEN:
                detail = f'This image is already enrolled as "{people[row]}".'
                skipped.append(Skipped(title, Code.ENROLLED_AS_OTHER, detail))
            else:
                repeats += 1
                if entry.ear and not entries[row].ear:
                    entries[row] = entry
        return Album(people, entries), Enrolment(len(entries) - len(self.entries), repeats, skipped)

    def without(self, name: str) -> "Album":
        if name not in self.names:
            raise KernelfaceError(Code.IDENTITY_NOT_FOUND, f'Nobody is enrolled as "{name}".')
        rows = [row for row, person in enumerate(self.people) if person != name]
        return Album([self.people[row] for row in rows], [self.entries[row] for row in rows])

    def grew_from(self, earlier: "Album") -> bool:
        """Whether all that changed is more images at the end."""
        kept = sum(old is new for old, new in zip(earlier.entries, self.entries, strict=False))
        return kept == len(earlier.entries)


def samples_in(people: Sequence[Hashable], entries: Sequence[Entry], kinds: Mapping[Channel, Kind]) -> Samples:
    """Label i is the i-th distinct entry of `people`."""
    shown = {channel.source: np.array([channel in entry.vectors for entry in entries], bool) for channel in kinds}
    return Samples(
        number_people(people),
        kinds_for(kinds, [entry.portrait.box is not None for entry in entries[-RECENT:]]),
        shown,
        lambda channel, rows: np.array([entries[row].vectors[channel] for row in rows.tolist()]),
    )

"""Train a recipe that has a face network: the Fisher models say who, and the embedding says whether.

An embedding's distances are steady from one gallery to the next, which is what a threshold needs, while Fisher
outputs change with everyone who is enrolled. So the squared distance to an image is that between the embeddings,
plus what its person's Fisher score lacks of the best. The score is the embedding's for a clear face, and ever more
the texture's as quality falls. Texture can thus change who is nearest, but never brings a stranger nearer.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from ...arrays import Floats, Ints
from ...features.kinds import CLEAR
from ...features.priors import chances_of
from ...subspace.axes import unit_rows
from ...subspace.scatter import groups_by_size
from ..calibration.held_out import Doubts, HeldOut, Trials
from ..review.doubts import Neighbours, examine, trusted
from ..review.misfits import misfits
from ..samples import Vectors, number_people, spread_sample
from .fisher import FisherSpace
from .space import Measures, ScoringSpace, Space
from .support import Support, Term

# The embedding's share of the score, for a face of no quality. Texture holds up under harsh light.
_LEAST_SHARE = 0.1
# Poor faces resemble each other. Between two of no quality, strangers' squared distances are a third of the usual.
_POOR_STRETCH = 2.5
_MOST_TRIALS = 6_000  # the largest exact model; of a bounded one, a sample is held out
_GAPS_AT_A_TIME = 8_000_000
_MOST_CLEANINGS = 2  # where two people's pictures were swapped, the first finds only one side


@dataclass(frozen=True, eq=False)
class EmbeddingSpace(Space):
    """The support is every image's embedding. The first ranker is fitted on those, and a second on texture."""

    rankers: tuple[ScoringSpace, ...]

    @cached_property
    def quality(self) -> Floats:
        (term,) = self.support.terms
        return term.kind.quality(term.vectors)

    def measure(self, probes: Vectors) -> Measures:
        (term,) = self.support.terms
        quality = term.kind.quality(probes[term.kind.channel])
        gaps = stretched_gaps(term, self.quality, probes[term.kind.channel])
        scores = _blended(quality, [partial(ranker.scores, probes) for ranker in self.rankers])
        return Measures(_with_shortfall(gaps, scores), gaps)

    @property
    def dimension(self) -> int:
        return sum(ranker.dimension for ranker in self.rankers)

    @property
    def terms(self) -> tuple[Term, ...]:
        return (*self.support.terms, *(term for ranker in self.rankers for term in ranker.terms))


@dataclass(frozen=True, eq=False)
class Survey:
    """Some of a gallery's images, each compared with all the others by embedding alone."""

    positions: Ints
    neighbours: Neighbours
    own: Trials  # each with its own person, if they have another image
    person_gaps: Floats  # (N, C), if that is small enough to keep

    @classmethod
    def of(cls, support: Support, labels: Ints) -> "Survey":
        (term,) = support.terms
        quality, people = term.kind.quality(term.vectors), number_people(labels)
        label_of, groups = labels[np.unique(people, return_index=True)[1]], groups_by_size(people)
        positions = spread_sample(labels, _MOST_TRIALS, 8)
        parts, own, kept = [], [], []
        for part in np.array_split(positions, 1 + len(positions) * len(labels) // _GAPS_AT_A_TIME):
            gaps = stretched_gaps(term, quality, term.vectors[part])
            gaps[np.arange(len(part)), part] = np.inf
            person_gaps = np.empty((len(part), len(label_of)), np.float32)
            for persons, members in groups:
                person_gaps[:, persons] = gaps.T[members].min(axis=1).T
            found = Neighbours.of(term.rows[part], labels[part], person_gaps, label_of)
            own.append(replace(found.others, nearest=labels[part], distances=found.own, gaps=found.own))
            clear_count = np.bincount(people, quality >= CLEAR)[people[part]]
            parts.append(replace(found, own=np.where((quality[part] >= CLEAR) & (clear_count > 1), found.own, np.nan)))
            kept += [person_gaps] if len(positions) == len(labels) else []
        return cls(
            positions,
            Neighbours.joined(parts),
            Trials.joined(own),
            np.concatenate(kept or [np.zeros((0, 0), np.float32)]),
        )


def without_misfiled(support: Support, labels: Ints) -> tuple[Support, Survey, Doubts]:
    """The images that a model should learn from, their survey, and the doubts about the whole gallery."""
    left_out: list[Trials] = []
    while True:
        survey = Survey.of(support, labels)
        doubts = _with_minorities(examine(survey.neighbours, support.prior, np.bincount(labels)), support, labels)
        kept = trusted(support.rows, labels, doubts)
        if kept.all() or len(left_out) == _MOST_CLEANINGS:
            return support, survey, replace(doubts, odd=Trials.joined([*left_out, doubts.odd]))
        left_out.append(doubts.odd[np.isin(doubts.odd.rows, support.rows[~kept])])
        support, labels = support.part(np.flatnonzero(kept)), labels[kept]


def _with_minorities(doubts: Doubts, support: Support, labels: Ints) -> Doubts:
    """Several pictures of another member under one name vouch for each other, but are not most of that name's."""
    (term,) = support.terms
    if not term.kind.prior.decisive:
        return doubts
    twins, outvoted = doubts.twins, np.zeros(len(labels), bool)
    for label in np.unique(twins.labels[np.bincount(labels)[twins.labels] > 2]):
        own = np.flatnonzero(labels == label)
        own = own[term.kind.quality(term.vectors[own]) >= CLEAR]
        strange = misfits(term.kind, term.vectors[own], term.vectors[:0])
        outvoted[own] = strange & ~strange.all()
    misfiled = twins[np.isin(twins.rows, np.setdiff1d(term.rows[outvoted], doubts.odd.rows))]
    return replace(doubts, odd=Trials.joined([doubts.odd, misfiled]))


def hold_out(space: EmbeddingSpace, survey: Survey, labels: Ints, doubts: Doubts) -> HeldOut:
    counts = np.bincount(labels)
    people = np.count_nonzero(counts)
    exact = [ranker for ranker in space.rankers if isinstance(ranker, FisherSpace)]
    if exact:
        members, strangers = _exact_trials(space, exact, survey.person_gaps, labels)
    else:  # refitting the landmarks would take minutes, and their scores only ever add to a stranger's distance
        strangers, own = survey.neighbours.others, survey.own
        members = Trials.joined(
            [own[own.distances <= strangers.distances], strangers[own.distances > strangers.distances]]
        )
    return HeldOut(members, strangers[strangers.distances < np.inf], chances_of(counts) * (1 - 1 / people), doubts)


def stretched_gaps(term: Term, own_quality: Floats, probes: Floats) -> Floats:
    gaps = term.gaps(probes)
    quality = term.kind.quality(probes)
    poor, own_poor = np.flatnonzero(quality < 1), np.flatnonzero(own_quality < 1)
    gaps[np.ix_(poor, own_poor)] *= 1 + _POOR_STRETCH * np.sqrt(np.outer(1 - quality[poor], 1 - own_quality[own_poor]))
    return gaps


def _blended(quality: Floats, scores: Sequence[Callable[[], Floats]]) -> Floats:
    """Over the embedding's share, which leaves its scale alone. Clear faces need no texture, so none is computed."""
    blend = scores[0]()
    if len(scores) > 1 and (quality < 1).any():
        share = _LEAST_SHARE + (1 - _LEAST_SHARE) * quality
        blend = blend + ((1 - share) / share)[:, None] * scores[1]()
    return blend


def _with_shortfall(gaps: Floats, scores: Floats) -> Floats:
    return gaps + 2 * (scores.max(axis=1, keepdims=True) - scores)


def _exact_trials(
    space: EmbeddingSpace, rankers: list[FisherSpace], person_gaps: Floats, labels: Ints
) -> tuple[Trials, Trials]:
    rows, people = space.support.rows, rankers[0].people
    label_of = labels[np.unique(people, return_index=True)[1]]
    outputs = [ranker.solvers[-1].fit.held_out_outputs() for ranker in rankers]
    as_members, as_strangers = (
        _blended(space.quality, [partial(unit_rows, pair[role]) for pair in outputs]) for role in (0, 1)
    )
    members = Trials.of(rows, labels, _with_shortfall(person_gaps, as_members), label_of)
    if len(label_of) == 1:
        return members[members.distances < np.inf], Trials.joined([])
    as_strangers[np.arange(len(rows)), people] = -np.inf
    strangers = Trials.of(rows, labels, _with_shortfall(person_gaps, as_strangers), label_of)
    return members[np.bincount(people)[people] > 1], strangers

"""From an image to its faces, their templates, and a decision for each. Every interface uses this path."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from pathlib import Path
from threading import Lock
from typing import cast

import numpy as np

from ..arrays import Floats, Pixels
from ..errors import Code, KernelfaceError
from ..imaging.cascade import CascadeDetector
from ..imaging.codec import Decodable
from ..imaging.face import MAX_FACES, Detection, Detector, Face, find_faces, read_ear
from ..imaging.photo_check import PhotoCheck
from ..imaging.sample import Sample
from ..imaging.yunet import YuNetDetector
from ..networks.weights import SFACE, SFACE_FLOAT, YUNET, explain_missing, is_readable, locate, sha256_of
from ..settings import Settings
from .descriptors import (
    ALTERED_VIEWS,
    FACE,
    MIRROR,
    Channel,
    DescriptorKind,
    Modalities,
    Modality,
    Samples,
    Template,
    Vectors,
    kind_of,
    kinds_for,
)
from .embedding import Embedder, altered_views, mirrored
from .model import Model, default_recipe, train
from .priors import how_to_calibrate, network_in, record_of
from .recipes import Recipe
from .spaces import Decision, Refusal
from .texture import describe_texture

_PROBES_AT_A_TIME = 32  # their distances to the largest gallery take 32 MB
# A probe this near to the threshold, as a fraction of it, is matched again with its mirror image averaged in.
# The mirror image seldom moves a distance by more.
_CLOSE_CALL = 0.04


class BestDetector:
    """Detects with YuNet once its file is present, which may happen at any time, and with the cascade until then."""

    def __init__(self, folders: Sequence[Path]) -> None:
        self._folders, self._cascade = folders, CascadeDetector()
        self._yunet: YuNetDetector | None = None

    @property
    def yunet(self) -> YuNetDetector | None:
        if self._yunet is None and (path := locate(YUNET, self._folders)):
            self._yunet = YuNetDetector(path)
        return self._yunet

    @property
    def sees_every_crop(self) -> bool:
        return self._best.sees_every_crop

    @property
    def enrolment_score(self) -> float:
        return self._best.enrolment_score

    def allows_crop(self, crop: Pixels) -> bool:
        return self._best.allows_crop(crop)

    def find(self, pixels: Pixels, reduction: float = 1) -> list[Detection]:
        return self._best.find(pixels, reduction)

    def propose(self, pixels: Pixels, smallest: float, turns: int) -> list[Detection]:
        return self._best.propose(pixels, smallest, turns)

    def refine(self, pixels: Pixels, proposal: Detection) -> Detection | None:
        return self._best.refine(pixels, proposal)

    @property
    def _best(self) -> Detector:
        return self.yunet or self._cascade


class Extractor:
    """Finds and loads the networks on first use, and extracts descriptors. All galleries share one extractor."""

    def __init__(self, settings: Settings) -> None:
        self._folders, self._own_network = settings.weights_folders, settings.embedding_model
        self.detector = BestDetector(self._folders)
        self._embedders: dict[str, Embedder] = {}
        self._loading = Lock()

    @property
    def has_networks(self) -> bool:
        return self.missing_network is None

    @property
    def missing_network(self) -> str | None:
        """Which file is missing, if any, and what to do about it."""
        return error.detail if (error := self._missing_network_error()) else None

    def preferred_network(self) -> str:
        """Return the network that a gallery adopts when it is given a recipe."""
        self._require_networks()
        return network_in(self._embedding_files()[0])

    def uncalibrated(self, network: str) -> str | None:
        """Return advice if the network has not been calibrated, and otherwise None."""
        return how_to_calibrate(self._own_network) if network and not record_of(network).calibrated else None

    def align(self, network: str, faces: Sequence[Face]) -> list[Pixels]:
        return [self.embedder(network).align(face) for face in faces]

    def describe(
        self,
        channels: Collection[Channel],
        network: str,
        subjects: Sequence[Face],
        aligned: Sequence[Pixels] = (),
    ) -> dict[Channel, Floats]:
        """Extract (n_subjects, n_features) descriptors for each channel. Pass `aligned` faces to reuse them."""
        found = {}
        for channel in channels:
            if channel.from_network:
                aligned = aligned or self.align(network, subjects)
                found[channel] = np.array([self.embed(channel, network, face) for face in aligned])
                continue
            crops = np.array([subject.crop for subject in subjects])
            if channel.descriptor == "texture":
                found[channel] = describe_texture(crops, symmetric=channel.source == "face")
            else:
                found[channel] = crops.reshape(len(crops), -1).astype(np.float32)
        return found

    def embed(self, channel: Channel, network: str, aligned: Pixels) -> Floats:
        shown = (
            altered_views(aligned)
            if channel == ALTERED_VIEWS
            else [mirrored(aligned) if channel == MIRROR else aligned]
        )
        return self.embedder(network).embed(shown).ravel()

    def embedder(self, network: str) -> Embedder:
        if network not in self._embedders:
            with self._loading:
                if network not in self._embedders:
                    self._embedders[network] = self._load(network)
        return self._embedders[network]

    def _load(self, network: str) -> Embedder:
        yunet, record = self._require_networks(), record_of(network)
        for path in self._embedding_files():
            if sha256_of(path) == record.sha256:
                return Embedder(path, yunet, record.input)
        raise KernelfaceError(
            Code.EMBEDDING_MISMATCH,
            f"The gallery was described with the network {record.sha256[:12]}, and this server has only "
            f"{sha256_of(self._embedding_files()[0])[:12]}. Give it that file, or describe the gallery again with this "
            "one: PUT /model with the recipe's name, or `kernelface model set`.",
        )

    def _require_networks(self) -> YuNetDetector:
        if error := self._missing_network_error():
            raise KernelfaceError(error.code, f"The recipe needs the face networks. {error.detail}")
        return cast(YuNetDetector, self.detector.yunet)

    def _missing_network_error(self) -> KernelfaceError | None:
        if self._own_network and not is_readable(self._own_network):
            return KernelfaceError(
                Code.WEIGHTS_MISSING,
                f"KERNELFACE_EMBEDDING_MODEL names {self._own_network}, which is missing. Correct it, or unset it.",
            )
        if self.detector.yunet and self._embedding_files():
            return None
        return explain_missing(SFACE if self.detector.yunet else YUNET, self._folders)

    def _embedding_files(self) -> list[Path]:
        """List the available embedding networks, with the preferred one first."""
        found = [self._own_network, *(locate(weights, self._folders) for weights in (SFACE, SFACE_FLOAT))]
        return [path for path in found if path]


@dataclass(frozen=True, eq=False)
class Pipeline:
    """Turns images into templates under one gallery's recipe and network."""

    extractor: Extractor
    recipe: Recipe
    network: str  # as `priors.record_of` expects it; empty if the recipe needs none

    @classmethod
    def of(cls, extractor: Extractor, recipe: Recipe | None = None) -> "Pipeline":
        """Use this machine's preferred network and, unless a recipe is given, the default recipe."""
        recipe = recipe or default_recipe(has_networks=extractor.has_networks)
        return cls(extractor, recipe, extractor.preferred_network() if recipe.needs_networks else "")

    @cached_property
    def kinds(self) -> dict[Channel, DescriptorKind]:
        return {channel: kind_of(channel, self.network) for channel in self.recipe.channels}

    @cached_property
    def main_kind(self) -> DescriptorKind:
        """The descriptor by which two faces are judged to be one person."""
        return self.kinds[Channel("face", self.recipe.descriptor)]

    @property
    def descriptor_kind(self) -> str:
        return self.main_kind.name

    @property
    def stored_channels(self) -> list[Channel]:
        """The channels that are extracted at enrolment."""
        return [channel for channel in self.kinds if not channel.lazy]

    def require_networks(self) -> None:
        """Load the recipe's networks, or raise an error that says which file is missing."""
        if self.network:
            self.extractor.embedder(self.network)

    def require_ears(self) -> None:
        if "ear" not in self.recipe.modalities:
            raise KernelfaceError(
                Code.EARS_NOT_ENABLED,
                'This gallery uses faces only. Leave the ear out, or give its model "modalities": ["face", "ear"].',
            )

    def detect(self, image: Decodable, *, cropped: bool = False) -> list[Face]:
        """Find the image's faces, with the subject first. Raises if there is none."""
        self.require_networks()
        return find_faces(image, self.extractor.detector, cropped=cropped)

    def extract(self, faces: Sequence[Face]) -> list[Template]:
        """Make a template for each face. The template's copy of the face gains a quality, and drops its pixels."""
        channels = [channel for channel in self.kinds if channel.source == "face" and channel.of_probes]
        aligned = self.extractor.align(self.network, faces) if MIRROR in self.kinds else []
        # Finish with the pixels first, because the network evicts them from the processor's cache.
        sharpness = [face.sharpness for face in faces] if self.main_kind.lengths else []
        rows = self.extractor.describe(channels, self.network, faces, aligned)
        templates = []
        for index, face in enumerate(faces):
            vectors = {channel: rows[channel][index] for channel in channels}
            quality = self._quality(sharpness[index], vectors) if sharpness else None
            scored = replace(face, given_crop=None, source=None, quality=quality)
            mirror = cache(partial(self.extractor.embed, MIRROR, self.network, aligned[index])) if aligned else None
            templates.append(Template(vectors, scored, frozenset(["face"] if face.featureless else []), mirror))
        return templates

    def probes(
        self,
        image: Decodable | None,
        ear: Decodable | None = None,
        *,
        cropped: bool = False,
        most: int = MAX_FACES,
        check: PhotoCheck | None = None,
    ) -> tuple[list[Template], int]:
        """Return templates for the first `most` faces, and the number left over. An ear goes with the subject alone."""
        faces = [] if image is None else self.detect(image, cropped=cropped)
        if check:
            faces[:most] = map(check.scored, faces[:most])
        if ear is None:
            return self.extract(faces[:most]), len(faces[most:])
        self.require_ears()
        ear_image = Face(read_ear(ear))  # described exactly as a face crop is
        face = self.extract(faces[:1])[0] if faces else Template({})
        vectors = {**face.vectors, **self._vectors("ear", ear_image, self.kinds)}
        return [replace(face, vectors=vectors, blank=face.blank.union(["ear"] if ear_image.featureless else []))], 0

    def probe(self, image: Decodable | None, ear: Decodable | None = None, *, cropped: bool = False) -> Template:
        """Return the template of the image's subject."""
        return self.probes(image, ear, cropped=cropped, most=1)[0][0]

    def extract_stored(self, sample: Sample, channels: Collection[Channel] | None = None) -> Vectors:
        """Extract descriptors from stored pixels. Enrolment also uses this, so that a refit gets identical vectors."""
        channels = self.stored_channels if channels is None else channels
        vectors, ear = self._vectors("face", sample.restore_face(), channels), sample.restore_ear()
        return vectors if ear is None else {**vectors, **self._vectors("ear", Face(ear), channels)}

    def _vectors(self, source: Modality, subject: Face, channels: Collection[Channel]) -> Vectors:
        wanted = [channel for channel in channels if channel.source == source]
        return {channel: rows[0] for channel, rows in self.extractor.describe(wanted, self.network, [subject]).items()}

    def _quality(self, sharpness: float, vectors: Vectors) -> float:
        """Combine two measures, because the embedding's norm detects a dark or turned face but not a blurred one."""
        kind = self.main_kind
        return min(kind.clarity(vectors[kind.channel][None]).item(), sharpness)


def decide(
    model: Model | None,
    probes: Sequence[Template],
    *,
    top_k: int = 1,
    only: int | None = None,
    hidden: Collection[int] = (),
) -> list[Decision]:
    """Match each probe with everyone but the `hidden` labels, or with the label `only`."""
    if model is None:
        raise _nobody_enrolled()
    decisions: dict[int, Decision] = {}
    views = [_choose_view(model, probe, only, hidden) for probe in probes]
    for view in set(views):
        indices = [index for index, own in enumerate(views) if own == view]
        match = partial(model.matchers[view].match, top_k=top_k, only=only, hidden=hidden)
        for start in range(0, len(indices), _PROBES_AT_A_TIME):
            batch = indices[start : start + _PROBES_AT_A_TIME]
            for index, decision in zip(batch, match(_stacked([probes[index] for index in batch], view)), strict=True):
                if "face" in view and probes[index].mirror and _is_close_call(decision):
                    (decision,) = match(_stacked([probes[index].with_mirror()], view))
                refusal = _refusal(probes[index], view) or decision.refusal
                decisions[index] = replace(decision, refusal=refusal, face=probes[index].face, modalities=view)
    return [decisions[index] for index in range(len(probes))]


def compare(pipeline: Pipeline, reference: Template, probes: Sequence[Template]) -> list[Decision]:
    """Match probes with a gallery of one reference face. The threshold comes from the descriptor's prior."""
    if advice := pipeline.extractor.uncalibrated(pipeline.network):
        raise KernelfaceError(Code.NETWORK_UNCALIBRATED, f"Comparing two pictures needs a calibrated network. {advice}")
    kinds = kinds_for(pipeline.kinds, [bool(reference.face and reference.face.box)])
    decisions = decide(train(pipeline.recipe, Samples.of([0], kinds, _stacked([reference], FACE))), probes)
    refusal = _refusal(reference, FACE)
    return [replace(decision, refusal=refusal or decision.refusal) for decision in decisions]


def _is_close_call(decision: Decision) -> bool:
    return abs(decision.candidates[0].distance - decision.threshold) < _CLOSE_CALL * decision.threshold


def _refusal(probe: Template, view: Modalities) -> Refusal | None:
    """Return any reason to refuse the probe that does not depend on the gallery."""
    return Refusal.BLANK if probe.blank.intersection(view) else None


def _choose_view(model: Model, probe: Template, only: int | None, hidden: Collection[int]) -> Modalities:
    """Choose the matcher for a probe: all its modalities, or the face alone if the likeliest person has no ear."""
    shown = probe.modalities
    matcher, by_face = model.matchers.get(shown), model.matchers.get(FACE)
    if matcher and matcher.knows_any_but(hidden) and (only is None or only in matcher.labels):
        if shown == FACE or "face" not in shown or not by_face or by_face.seen == matcher.seen:
            return shown
        if by_face.match(_stacked([probe], FACE), 1, only, hidden)[0].candidates[0].label in matcher.labels:
            return shown
    if not by_face or not by_face.knows_any_but(hidden):
        raise _nobody_enrolled()
    if "face" not in shown:
        raise KernelfaceError(
            Code.EMPTY_GALLERY, "No ear is enrolled to compare with. Enrol faces with ears, or send a face."
        )
    return FACE


def _stacked(probes: Sequence[Template], view: Modalities) -> Vectors:
    channels = [channel for channel in probes[0].vectors if channel.source in view]
    return {channel: np.array([probe.vectors[channel] for probe in probes]) for channel in channels}


def _nobody_enrolled() -> KernelfaceError:
    return KernelfaceError(Code.EMPTY_GALLERY, "Nobody is enrolled. Enrol someone first.")

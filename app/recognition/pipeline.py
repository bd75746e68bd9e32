"""From an image to its faces, their templates, and a decision for each. Every interface uses this path."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from itertools import groupby
from pathlib import Path
from threading import Lock

import numpy as np

from ..arrays import Floats, Pixels, batch_slices
from ..errors import Code, KernelfaceError
from ..imaging.cascade import CascadeDetector
from ..imaging.codec import Decodable
from ..imaging.face import MAX_FACES, Detector, Face, find_faces, read_ear
from ..imaging.photo_check import PhotoChecker
from ..imaging.quality import is_featureless
from ..imaging.sample import Sample
from ..imaging.yunet import YuNetDetector
from ..networks.weights import SFACE, SFACE_FLOAT, YUNET, explain_missing, is_readable, locate, sha256_of
from ..settings import Settings
from .descriptors import EAR, FACE, MIRROR, Channel, DescriptorKind, Modalities, Samples, Template, kind_of, kinds_for
from .embedding import Embedder, altered_views, mirrored
from .model import Model, default_recipe, train
from .priors import how_to_calibrate, network_in, record_of
from .recipes import Recipe
from .spaces import Decision, Refusal
from .texture import extract_texture

_PROBES_AT_A_TIME = 32  # their distances to the largest gallery take 32 MB
# A probe this near to the threshold, as a fraction of it, is matched again with its mirror image averaged in.
# The mirror image seldom moves a distance by more.
_CLOSE_CALL = 0.04


class Extractor:
    """Finds and loads the networks on first use, and extracts descriptors. All galleries share one extractor."""

    def __init__(self, settings: Settings) -> None:
        self._folders, self._own_network = settings.weights_folders, settings.embedding_model
        self._yunet: YuNetDetector | None = None
        self._embedders: dict[str, Embedder] = {}
        self._loading = Lock()

    @property
    def detector(self) -> Detector:
        """YuNet once its file is present, which may happen at any time, and the cascade until then."""
        if self._yunet is None and (path := locate(YUNET, self._folders)):
            self._yunet = YuNetDetector(path)
        return self._yunet or CascadeDetector()

    @property
    def has_networks(self) -> bool:
        return self.missing_network is None

    @property
    def missing_network(self) -> KernelfaceError | None:
        """The error that says which network's file is missing and what to do about it, or None."""
        if self._own_network and not is_readable(self._own_network):
            return KernelfaceError(
                Code.WEIGHTS_MISSING,
                f"KERNELFACE_EMBEDDING_MODEL names {self._own_network}, which is missing. Correct it, or unset it.",
            )
        if not isinstance(self.detector, YuNetDetector):
            return explain_missing(YUNET, self._folders)
        return None if self._embedding_files() else explain_missing(SFACE, self._folders)

    def preferred_network(self) -> str:
        """Return the network that a gallery adopts when it is given a recipe."""
        self._require_networks()
        return network_in(self._embedding_files()[0])

    def uncalibrated(self, network: str) -> str | None:
        """Return advice if the network has not been calibrated, and otherwise None."""
        return how_to_calibrate(self._own_network) if network and not record_of(network).calibrated else None

    def extract(self, channel: Channel, network: str, images: Sequence[Pixels]) -> Floats:
        """Return (n_images, n_features) descriptors. A network takes aligned faces, and the rest take crops."""
        match channel.descriptor:
            case "pixels":
                return np.array(images, np.float32).reshape(len(images), -1)
            case "texture":
                return extract_texture(np.array(images), symmetric=channel.modality == "face")
            case "neural":
                return self.embedder(network).embed(images)
            case "mirror":
                return self.embedder(network).embed([mirrored(face) for face in images])
            case "views":
                return np.array([self.embedder(network).embed(altered_views(face)).ravel() for face in images])

    def embedder(self, network: str) -> Embedder:
        if network not in self._embedders:  # a loaded network need not wait while another one loads
            with self._loading:
                if network not in self._embedders:
                    self._embedders[network] = self._load(network)
        return self._embedders[network]

    def _load(self, network: str) -> Embedder:
        self._require_networks()
        assert self._yunet
        record, files = record_of(network), self._embedding_files()
        for path in files:
            if sha256_of(path) == record.sha256:
                return Embedder(path, self._yunet, record.input)
        raise KernelfaceError(
            Code.EMBEDDING_MISMATCH,
            f"The gallery's embeddings were extracted with the network {record.sha256[:12]}, and this server has only "
            f"{sha256_of(files[0])[:12]}. Give it that file, or extract them again with this one: PUT /model with the "
            "recipe's name, or `kernelface model set`.",
        )

    def _require_networks(self) -> None:
        if error := self.missing_network:
            raise KernelfaceError(error.code, f"The recipe needs the face networks. {error.detail}")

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
        kind, images = self.main_kind, [self._input(face) for face in faces]
        # Finish with the pixels first, because the network evicts them from the processor's cache.
        sharpness = [face.sharpness for face in faces] if kind.lengths else []
        vectors = self.extractor.extract(kind.channel, self.network, images)
        # The embedding's norm detects a dark or turned face but not a blurred one, so quality takes both measures.
        qualities = np.minimum(kind.clarity(vectors), sharpness).tolist() if sharpness else [None] * len(faces)
        templates = []
        for face, image, vector, quality in zip(faces, images, vectors, qualities, strict=True):
            scored = replace(face, given_crop=None, source=None, quality=quality)
            mirror = cache(partial(self._vector, MIRROR, image)) if MIRROR in self.kinds else None
            templates.append(Template({kind.channel: vector}, scored, FACE if face.featureless else (), mirror))
        return templates

    def probes(
        self,
        image: Decodable | None,
        ear: Decodable | None = None,
        *,
        cropped: bool = False,
        most: int = MAX_FACES,
        check: PhotoChecker | None = None,
    ) -> tuple[list[Template], int]:
        """Return templates for the first `most` faces, and the number left over. An ear goes with the subject alone."""
        faces = [] if image is None else self.detect(image, cropped=cropped)
        if check:
            faces[:most] = map(check.scored, faces[:most])
        if ear is None:
            return self.extract(faces[:most]), len(faces[most:])
        self.require_ears()
        ear_crop, channel = read_ear(ear), self.recipe.ear_channel
        probe = self.extract(faces[:1])[0] if faces else Template({})
        vectors = {**probe.vectors, channel: self._vector(channel, ear_crop)}
        blank = probe.blank + EAR if is_featureless(ear_crop) else probe.blank
        return [replace(probe, vectors=vectors, blank=blank)], 0

    def probe(self, image: Decodable | None, ear: Decodable | None = None, *, cropped: bool = False) -> Template:
        """Return the template of the image's subject."""
        return self.probes(image, ear, cropped=cropped, most=1)[0][0]

    def extract_stored(self, sample: Sample, channels: Collection[Channel] | None = None) -> dict[Channel, Floats]:
        """Extract descriptors from stored pixels. Enrolment also uses this, so that a refit gets identical vectors."""
        channels = self.stored_channels if channels is None else channels
        of_face = [channel for channel in channels if channel.modality == "face"]
        vectors = {}
        if of_face:  # aligning a face may take a detection
            image = self._input(sample.restore_face())
            vectors = {channel: self._vector(channel, image) for channel in of_face}
        if self.recipe.ear_channel in channels and (ear := sample.restore_ear()) is not None:
            vectors[self.recipe.ear_channel] = self._vector(self.recipe.ear_channel, ear)
        return vectors

    def _input(self, face: Face) -> Pixels:
        """Return the pixels from which this recipe extracts a face's descriptors."""
        return self.extractor.embedder(self.network).align(face) if self.recipe.needs_networks else face.crop

    def _vector(self, channel: Channel, image: Pixels) -> Floats:
        return self.extractor.extract(channel, self.network, [image])[0]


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
    decisions = []
    for modalities, consecutive in groupby(probes, key=lambda probe: _choose_modalities(model, probe, only, hidden)):
        match = partial(model.matchers[modalities].match, top_k=top_k, only=only, hidden=hidden)
        group = list(consecutive)
        for batch in batch_slices(len(group), _PROBES_AT_A_TIME):
            for probe, decision in zip(group[batch], match(_stacked(group[batch], modalities)), strict=True):
                if "face" in modalities and probe.mirror and _is_close_call(decision):
                    (decision,) = match(_stacked([probe.with_mirror()], modalities))
                refusal = Refusal.BLANK if set(probe.blank) & set(modalities) else decision.refusal
                decisions.append(replace(decision, refusal=refusal, face=probe.face, modalities=modalities))
    return decisions


def compare(pipeline: Pipeline, reference: Template, probes: Sequence[Template]) -> list[Decision]:
    """Match probes with a gallery of one reference face. The threshold comes from the descriptor's prior."""
    if advice := pipeline.extractor.uncalibrated(pipeline.network):
        raise KernelfaceError(Code.NETWORK_UNCALIBRATED, f"Comparing two pictures needs a calibrated network. {advice}")
    kinds = kinds_for(pipeline.kinds, [reference.face.box is not None])
    decisions = decide(train(pipeline.recipe, Samples.of([0], kinds, _stacked([reference], FACE))), probes)
    return [replace(decision, refusal=Refusal.BLANK) for decision in decisions] if reference.blank else decisions


def _is_close_call(decision: Decision) -> bool:
    return abs(decision.candidates[0].distance - decision.threshold) < _CLOSE_CALL * decision.threshold


def _choose_modalities(model: Model, probe: Template, only: int | None, hidden: Collection[int]) -> Modalities:
    """Choose the matcher for a probe: all its modalities, or the face alone if the likeliest person has no ear."""
    shown, by_face = probe.modalities, model.matchers[FACE]
    with_ear = model.matchers.get(shown) if "ear" in shown else None
    if with_ear and with_ear.has_anyone_except(hidden) and (only is None or only in with_ear.labels):
        every_image_has_ear = with_ear.image_count == by_face.image_count
        if shown == EAR or every_image_has_ear:
            return shown
        (decision,) = by_face.match(_stacked([probe], FACE), 1, only, hidden)
        if decision.candidates[0].label in with_ear.labels:
            return shown
    if not by_face.has_anyone_except(hidden):
        raise _nobody_enrolled()
    if shown == EAR:
        raise KernelfaceError(
            Code.EMPTY_GALLERY, "No ear is enrolled to compare with. Enrol faces with ears, or send a face."
        )
    return FACE


def _stacked(probes: Sequence[Template], modalities: Modalities) -> dict[Channel, Floats]:
    channels = [channel for channel in probes[0].vectors if channel.modality in modalities]
    return {channel: np.array([probe.vectors[channel] for probe in probes]) for channel in channels}


def _nobody_enrolled() -> KernelfaceError:
    return KernelfaceError(Code.EMPTY_GALLERY, "Nobody is enrolled. Enrol someone first.")

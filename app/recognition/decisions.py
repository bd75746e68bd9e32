"""From a probe's face, its ear or both, to a match."""

from collections.abc import Sequence

from ..arrays import Floats, Pixels
from ..descriptors.describer import Describer
from ..errors import Code, KernelfaceError
from ..imaging.faces import Face
from ..imaging.quality import is_featureless
from .matcher import Match
from .recipes import Modality
from .samples import EAR, FACE, FUSED, Vectors, View
from .training import Model


def decide(
    model: Model,
    describer: Describer,
    faces: Sequence[Face],
    ears: Sequence[Pixels] = (),
    *,
    top_k: int = 1,
    only: int | None = None,
) -> tuple[View, list[Match]]:
    """Match probes that are all faces, all ears, or pairs of both. A blank or noise gets a threshold of zero.

    `only` is a label to verify against, in place of the nearest people.
    """
    view = _view(model, bool(faces), bool(ears), only)
    vectors: dict[Modality, Floats] = {}
    featureless = [False] * max(len(faces), len(ears))
    for modality in view:
        if modality == "face":
            vectors[modality] = describer.faces(faces)
            featureless = [face.featureless for face in faces]
        else:
            vectors[modality] = describer.ears(ears)
            featureless = [known or is_featureless(ear) for known, ear in zip(featureless, ears, strict=True)]
    if view == FUSED and _points_to_someone_without_ears(model, vectors, only):
        view = FACE
    matches = model.matchers[view].match(vectors, top_k, only)
    return view, [
        Match(match.candidates, 0.0) if nothing else match for match, nothing in zip(matches, featureless, strict=True)
    ]


def require_ears(modalities: Sequence[str]) -> None:
    if "ear" not in modalities:
        raise KernelfaceError(
            Code.EARS_NOT_ENABLED,
            'This gallery uses faces only. Leave the ear out, or PUT /model with "modalities": ["face", "ear"].',
        )


def _points_to_someone_without_ears(model: Model, vectors: Vectors, only: int | None) -> bool:
    """The fused model cannot know such a person, so their face has to answer alone."""
    by_face, with_ears = model.matchers[FACE], model.matchers[FUSED].labels
    if len(with_ears) == len(by_face.labels):
        return False
    return any(match.candidates[0].label not in with_ears for match in by_face.match(vectors, 1, only))


def _view(model: Model, has_face: bool, has_ear: bool, only: int | None) -> View:
    if not has_ear:
        return FACE
    require_ears(model.recipe.modalities)
    if has_face:
        return FUSED if FUSED in model.matchers else FACE
    if EAR not in model.matchers or (only is not None and only not in model.matchers[EAR].labels):
        raise KernelfaceError(
            Code.EMPTY_GALLERY, "No ear is enrolled to compare with. Enrol faces with ears, or send a face."
        )
    return EAR

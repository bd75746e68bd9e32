"""Compare the faces of two pictures. No gallery is read, and nothing is stored."""

from ..errors import KernelfaceError
from ..faces.face import Face
from ..features.extractor import Extractor
from ..features.template import Template
from ..matching import probes
from ..matching.decision import Decision
from ..matching.pipeline import Pipeline
from ..matching.recipes.catalogue import default_recipe
from .state.store import Store

DEFAULT_RATE = 0.01  # as for a gallery. It is a bound: most pictures stay far below it


def comparer(extractor: Extractor, false_match_rate: float = DEFAULT_RATE) -> Pipeline:
    """The recipe that a new gallery would get, at this rate."""
    recipe = default_recipe(has_networks=extractor.has_networks)
    return Pipeline.of(extractor, recipe.model_copy(update={"false_accept_rate": false_match_rate}))


def compare(
    store: Store, first: bytes, second: bytes, *, cropped: bool, false_match_rate: float
) -> tuple[Face | None, Decision]:
    """The first picture's subject, and the decision on the second's."""
    pipeline = comparer(store.extractor, false_match_rate)

    def subject(which: str, image: bytes) -> Template:
        try:
            return pipeline.probe(image, cropped=cropped)
        except KernelfaceError as error:
            raise KernelfaceError(error.code, f"The {which} picture: {error.detail}") from error

    reference = subject("first", first)
    return reference.face, probes.compare(pipeline, reference, [subject("second", second)])[0]

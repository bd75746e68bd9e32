"""Inspect, change and tune a gallery's model."""

from typing import Annotated

from fastapi import APIRouter, Body, Query, Request

from ...errors import Code
from ...service import models
from ...service.names import DEFAULT_GALLERY
from ..auth.guard import Guarded
from ..params.options import Gallery
from ..problems import MODEL_CODES, documented
from ..schemas.model import Dismissal, ModelChange, ModelInfo, TuneRequest, TuneResult, TuneTrial, model_info
from ..server.backend import Backend

router = APIRouter(tags=["model"], route_class=Guarded)

_EXAMPLES = [
    {"recipe": "kfda"},
    {"recipe": "kpca", "kernel": "polynomial", "degree": 2, "components": 32},
    {"false_accept_rate": 0.001},
]
# A default, not None: a generated client cannot leave out a body that may be null.
_TUNE_AND_APPLY = TuneRequest(apply=True)


@router.get("/model", responses=documented())
async def get_model(request: Request, gallery: Gallery = DEFAULT_GALLERY) -> ModelInfo:
    """The recipe, the threshold and what it rests on, a held-out estimate, and images worth a second look."""
    return await Backend.of(request).read(lambda store: model_info(models.report_model(store, gallery)))


@router.put("/model", responses=documented(Code.GALLERY_FULL, Code.STALE_REVISION, *MODEL_CODES))
async def set_model(
    request: Request,
    body: Annotated[ModelChange, Body(examples=_EXAMPLES)],
    gallery: Gallery = DEFAULT_GALLERY,
    dry_run: Annotated[bool, Query(description="Answer with the model that would result, and store nothing.")] = False,
    if_revision: Annotated[
        int | None, Query(description="Refuse if the gallery has changed since this one, or was deleted.")
    ] = None,
) -> ModelInfo:
    """Refit from the stored images. Parameters left out take the recipe's defaults.

    `false_accept_rate`, `modalities` and `ear_weight` belong to the gallery: they keep their values unless
    sent, and can be sent without a recipe.
    """
    return model_info(
        await Backend.of(request).write(models.set_recipe, gallery, body, if_revision=if_revision, dry_run=dry_run)
    )


@router.post("/model/look-alikes/dismiss", status_code=204, responses=documented(Code.IDENTITY_NOT_FOUND))
async def dismiss_look_alikes(request: Request, body: Dismissal, gallery: Gallery = DEFAULT_GALLERY) -> None:
    """Confirm that two people who look alike are different people, so that `look_alikes` no longer lists them."""
    await Backend.of(request).write(models.dismiss_look_alikes, gallery, body.identity_ids)


@router.post("/model/tune", responses=documented(Code.EMPTY_GALLERY, Code.TOO_FEW_IMAGES, *MODEL_CODES))
async def tune_model(
    request: Request, body: TuneRequest = _TUNE_AND_APPLY, gallery: Gallery = DEFAULT_GALLERY
) -> TuneResult:
    """Cross-validate the recipe's kernel width, regularisation and dimension on the gallery alone."""
    tuning, applied, snapshot = await Backend.of(request).write(models.tune_recipe, gallery, apply=body.apply)
    return TuneResult(
        recipe=snapshot.recipe.recipe,
        trials=[TuneTrial(current=trial.parameters == tuning.current, **trial._asdict()) for trial in tuning.trials],
        held_out_images=tuning.images,
        improved=tuning.winner is not None,
        applied=applied,
        model_revision=snapshot.gallery.revision,
    )

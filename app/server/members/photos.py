"""The photos of a member list: which file a row names, whether the file is new, and whose face it shows."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping
from functools import partial
from importlib.metadata import version
from typing import IO, NamedTuple
from urllib.parse import unquote

from sqlalchemy import Connection

from ...errors import Code, KernelfaceError
from ...gallery.enrolment import (
    Action,
    EnrolmentPlan,
    PreparedImage,
    SkippedImage,
    Submission,
    Upload,
    plan_enrolment,
    prepare_images,
)
from ...gallery.folders import is_clutter
from ...gallery.names import caseless, clean_filename
from ...gallery.zips import open_zip, read_member
from ...imaging.formats import MAX_IMAGE_BYTES
from ...recognition.pipeline import Pipeline
from ...store.rows import GalleryRow, has_declined, images_by_digest
from ...store.store import Change
from ..people.archives import path_of
from ..people.enrolment import StoredGallery
from .memory import ErasedFiles, LastList, remember_erased, salted
from .plan import Plan, Update, may_enrol_photo
from .schemas import LeftOutRow, PhotoProblem

MAX_FILES = 200_000
_MAX_DIRECTORY_BYTES = 16 * 2**20
_MAX_PATH_DEPTH = 20

_VERSION = version("kernelface")
_SEVERAL_FACES = "The photo has several faces. Crop it to the member."
_SHARED = "Several rows have this same photo. Give each member their own."
_ERASED = "This photo was deleted, replaced or moved, so it is not enrolled again and adds nobody."


class Photo(NamedTuple):
    path: str
    checksum: str  # SIZE-CRC32. A zip lists both for each file, so no file has to be unpacked
    read: Callable[[], bytes] | None  # None if the caller has the file and has not sent it


class Folder:
    """The photo files that come with a list. A cell is looked up only here, so it reaches no other file or URL."""

    def __init__(self, zipped: IO[bytes] | None, unsent: Mapping[str, str]) -> None:
        """`unsent` has the checksum of each path that the caller can send if it is needed."""
        self.photos = {path: Photo(path, checksum, None) for path, checksum in unsent.items()}
        if zipped:
            archive = open_zip(zipped, _MAX_DIRECTORY_BYTES)
            for member in archive.infolist():
                if (parts := path_of(member, "auto")) and not is_clutter(parts):
                    path = "/".join(parts).encode(errors="replace").decode()
                    read = partial(read_member, archive, member, MAX_IMAGE_BYTES)
                    self.photos[path] = Photo(path, f"{member.file_size}-{member.CRC:08x}", read)
        # A cell may leave out the folder that holds all the files, and the file's extension.
        self._by_exact_path = dict(self.photos)
        if len({path.partition("/")[0] for path in self.photos}) == 1:
            self._by_exact_path = {path.partition("/")[2]: photo for path, photo in self.photos.items()} | self.photos
        self._by_spelling: dict[str, set[Photo]] = defaultdict(set)
        for path, photo in self._by_exact_path.items():
            for spelling in (key := caseless(path), key.rpartition(".")[0]):
                self._by_spelling[spelling].add(photo)

    def has(self, cell: str) -> bool:
        return caseless(cell) in self._by_spelling

    def find(self, cell: str) -> Photo:
        for path in _possible_paths(cell):
            if path in self._by_exact_path:
                return self._by_exact_path[path]
            if len(found := self._by_spelling.get(caseless(path), set())) > 1:
                raise KernelfaceError(Code.INVALID_REQUEST, "Several files have that name. Give its exact spelling.")
            if found:
                return next(iter(found))
        raise KernelfaceError(Code.IMAGE_NOT_FOUND, "The folder of photos has no such file.")


def _possible_paths(cell: str) -> list[str]:
    """List the paths that a cell may mean, longest first. Of a URL or an absolute path, only the end can match."""
    if "://" in cell:
        cell = unquote(re.split(r"[?#]", cell)[0])
    parts = [part for part in re.split(r"[/\\]", cell) if part != "."]
    is_from_elsewhere = bool(parts) and (parts[0] in ("", "..") or ":" in parts[0])
    parts = parts[-_MAX_PATH_DEPTH:]
    paths = ["/".join(parts[start:]) for start in range(len(parts) if is_from_elsewhere else 1)]
    return [path for path in paths if path]


class PhotoSync:
    """Add the photos to a plan. Call `select`, which opens no file, then `check`, and then `plan_enrolment`.

    A person's `sheet_photo` has the `checksum` of their last file and the `digest` of the picture that it became. It
    also notes a file that was `refused`, so that the file is not sent and searched for a face again at every sync. The
    checksum of a file that is `withheld` from a member who declined keeps the file out after the member is deleted.
    """

    def __init__(
        self, connection: Connection, gallery: GalleryRow, plan: Plan, folder: Folder, bring_back: Collection[str]
    ) -> None:
        self._connection, self._gallery, self._plan = connection, gallery, plan
        self._folder, self._bring_back = folder, bring_back
        self._erased = ErasedFiles(connection, gallery.id)
        self._images: dict[str, PreparedImage] = {}  # by identity id
        self._fingerprints_to_remember: list[str] = []
        self._erased_joiners: set[str] = set()  # identity ids

    @property
    def wanted(self) -> list[Photo]:
        """The files that have to be opened."""
        paths = {update.new_photo for update in self._plan.updates if update.new_photo}
        return [self._folder.photos[path] for path in sorted(paths)]

    def doubt_joiners(self, last: LastList) -> None:
        """Call this in place of `select` if the folder was left out. An erased person would then pass as a joiner."""
        people = self._plan.people
        if any(key not in people for key in last.order) and any(person.sheet_photo for person in people.values()):
            for update in self._plan.updates:
                if update.old is None and not self._is_brought_back(update):
                    update.risks.append("no_photo_folder")

    def select(self) -> None:
        """Set `new_photo` on each update whose file is new to its member."""
        found = self._find_files()
        row_counts = Counter(photo.checksum for _, photo in found)
        digests = [digest for update, _ in found if (digest := (update.new.sheet_photo or {}).get("digest"))]
        stored = images_by_digest(self._connection, self._gallery.id, digests)
        for update, photo in found:
            state = update.new.sheet_photo or {}
            image = stored.get(state.get("digest", ""))
            own_image_id = image.id if image and image.identity_id == update.new.id else None
            is_same_file, has_consent = state.get("checksum") == photo.checksum, may_enrol_photo(update.new)
            if has_declined(update.new):
                update.new = update.new._replace(sheet_photo=state | {"withheld": photo.checksum})
            if (is_same_file and own_image_id) or (update.old and not has_consent):
                continue
            is_shared = row_counts[photo.checksum] > 1  # such as a placeholder, which says nothing of who was erased
            was_erased = is_same_file or (photo.checksum in self._erased and not is_shared)
            if was_erased and not self._is_brought_back(update):
                self._leave_out(update, photo, photo.checksum)
            elif not has_consent:
                continue
            elif state.get("refused") == self._refusal_key(photo):
                self._add_problem(update, photo.path, state.get("code", ""), state.get("detail", ""))
            elif is_shared and not own_image_id:
                self._add_problem(update, photo.path, Code.ENROLLED_AS_OTHER, _SHARED)
            else:
                update.new_photo, update.replaced_image_id = photo.path, own_image_id
        self._drop_erased_joiners()

    def check(self, change: Change, prepared: Mapping[str, PreparedImage | SkippedImage]) -> None:
        """Drop the new photos that are unusable or were erased, and add the risks of the others."""
        updates = {update.new.id: update for update in self._plan.updates if update.new_photo}
        digests = [each.sample.digest for each in prepared.values() if isinstance(each, PreparedImage)]
        stored = images_by_digest(self._connection, self._gallery.id, digests)
        for identity_id, update in updates.items():
            photo = self._folder.photos[update.new_photo or ""]
            if isinstance(image := prepared[photo.path], SkippedImage):
                self._refuse(update, photo, image)
                continue
            enrolled = stored.get(image.sample.digest)
            if not enrolled and image.sample.digest in self._erased and not self._is_brought_back(update):
                self._leave_out(update, photo, image.sample.digest)
                continue
            if enrolled and enrolled.identity_id != identity_id:
                update.risks.append("photo_of_another_member")
            self._images[identity_id] = image._replace(person=identity_id, filename=identity_id)
        self._drop_erased_joiners()
        if self._images and change.before.roster.image_ids:
            self._compare_faces(change, [updates[key] for key in self._images])

    def plan_enrolment(self, change: Change) -> tuple[StoredGallery, EnrolmentPlan]:
        """Plan the enrolment of the applied updates' photos, and note each file in its member's `sheet_photo`."""
        remember_erased(change, self._fingerprints_to_remember)
        updates = {update.new.id: update for update in self._plan.applied if update.new_photo}
        digests = [self._images[key].sample.digest for key in updates]
        # A released photo moves to its new member from the member who has it now.
        leaving = [image.id for image in images_by_digest(self._connection, self._gallery.id, digests).values()]
        leaving += [update.replaced_image_id for update in updates.values() if update.replaced_image_id]
        gallery, enrolment = self._enrolment(change, list(updates.values()), leaving)
        for warning in enrolment.warnings:
            update = updates[warning.image.person]
            self._add_problem(update, update.new_photo or "", warning.code, warning.detail)
        for refusal in enrolment.skipped:
            update = updates[refusal.image]
            self._add_problem(update, update.new_photo or "", refusal.code, refusal.detail)
            update.new_photo = None
        steps = []
        for step in enrolment.steps:
            update = updates[step.image.person]
            photo = self._folder.photos[update.new_photo or ""]
            state = {"checksum": photo.checksum, "digest": step.image.sample.digest}
            update.new = update.new._replace(sheet_photo=state)
            if step.action is not Action.ADD:  # the member already has this picture
                update.new_photo = None
            steps.append(
                step._replace(image=step.image._replace(filename=clean_filename(photo.path.rpartition("/")[2])))
            )
        return gallery, EnrolmentPlan(steps)

    def _find_files(self) -> list[tuple[Update, Photo]]:
        """Without a `photo` column, a member's photo is the file that is named after their number."""
        found = []
        for update in self._plan.updates:
            cell, number = update.row.photo, update.new.external_id or ""
            if "photo" not in self._plan.members.header.fields and self._folder.has(number):
                cell = number
            try:
                if cell and not update.missing:
                    found.append((update, self._folder.find(cell)))
            except KernelfaceError as error:
                self._add_problem(update, cell, error.code, error.detail)
        self._plan.unused_photos = sorted(self._folder.photos.keys() - {photo.path for _, photo in found})
        return found

    def _compare_faces(self, change: Change, updates: list[Update]) -> None:
        """Compare each new face with the enrolled pictures, including the picture that it would replace."""
        roster = change.before.roster
        pictured = {key for key, count in zip(roster.identity_ids, roster.image_counts, strict=True) if count}
        # The descriptors that need no network find too many look-alikes to doubt a member's first photo.
        finds_look_alikes = change.before.pipeline.main_kind.prior.decisive
        by_id = {update.new.id: update for update in updates if finds_look_alikes or update.new.id in pictured}
        for warning in self._enrolment(change, list(by_id.values()), [])[1].warnings if by_id else ():
            people = {warning.image.person, warning.person}
            if warning.code in ("not_same_person", "looks_like_other") and people & pictured:
                by_id[warning.image.person].risks.append("different_face")

    def _enrolment(
        self, change: Change, updates: list[Update], leaving_ids: list[str]
    ) -> tuple[StoredGallery, EnrolmentPlan]:
        images = [self._images[update.new.id] for update in updates]
        names = {update.new.id: update.new.name for update in updates}
        gallery = StoredGallery(change, names, images, change.before.roster.rows_of_images(leaving_ids))
        return gallery, plan_enrolment(images, gallery, change.before.pipeline.main_kind, force=True)

    def _add_problem(self, update: Update, path: str, code: str, detail: str) -> None:
        self._plan.photo_problems.append(PhotoProblem(**update.row_fields(), photo=path, code=code, detail=detail))

    def _refuse(self, update: Update, photo: Photo, refusal: SkippedImage) -> None:
        detail = _SEVERAL_FACES if refusal.code is Code.SEVERAL_FACES else refusal.detail
        self._add_problem(update, photo.path, refusal.code, detail)
        update.new_photo = None
        if refusal.code is not Code.INVALID_ARCHIVE:  # a damaged zip says nothing about the photo
            note = {"refused": self._refusal_key(photo), "code": refusal.code.value, "detail": detail}
            update.new = update.new._replace(sheet_photo=(update.new.sheet_photo or {}) | note)

    def _refusal_key(self, photo: Photo) -> str:
        """Another recipe, or another version of kernelface, may accept the file."""
        return f"{photo.checksum} {self._gallery.recipe['recipe']} {_VERSION}"

    def _is_brought_back(self, update: Update) -> bool:
        return update.new.external_id in self._bring_back or update.row.external_id in self._bring_back

    def _leave_out(self, update: Update, photo: Photo, fingerprint: str) -> None:
        """Do not enrol an erased photo. If the row is the erased person's own, do not add their record either."""
        update.new_photo = None
        name, end = update.new.name, update.new.valid_until
        if fingerprint != photo.checksum:  # so that the file is not sent and decoded again
            self._fingerprints_to_remember.append(photo.checksum)
        if update.old is None:
            if salted(fingerprint, name, end) not in self._erased:
                update.risks.append("former_member")
                return
            self._erased_joiners.add(update.new.id)
            self._fingerprints_to_remember.append(salted(photo.checksum, name, end))
        self._plan.left_out.append(LeftOutRow(**update.row_fields(), reason="erased", photo=photo.path, detail=_ERASED))

    def _drop_erased_joiners(self) -> None:
        self._plan.updates = [update for update in self._plan.updates if update.new.id not in self._erased_joiners]


def read_photos(pipeline: Pipeline, photos: list[Photo]) -> dict[str, PreparedImage | SkippedImage]:
    """Find and describe the face in each file. This is the slow part of a sync."""
    submissions = [Submission("", Upload(photo.path, photo.read)) for photo in photos if photo.read]
    images, unusable = prepare_images(pipeline, submissions, cropped=False) if submissions else ([], [])
    return {each.filename: each for each in images} | {each.image: each for each in unusable}

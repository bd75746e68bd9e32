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
from ...store.galleries import GalleryRow
from ...store.people import images_by_digest
from ...store.transactions import Change
from ..people.archives import path_of
from ..people.enrolment import StoredGallery
from .member_list import MemberList
from .memory import ErasedFiles, remember_erased
from .plan import LeftOut, Proposal, Update, may_enrol_photo

MAX_FILES = 200_000
_MAX_DIRECTORY_BYTES = 16 * 2**20
_MAX_PATH_DEPTH = 20

_RELEASE = version("kernelface")
_SEVERAL_FACES = "The photo has several faces. Crop it to the member."
_SHARED = "Several rows have this same photo. Give each member their own."

Readings = Mapping[str, PreparedImage | SkippedImage]  # what each file turned out to hold, by path


# The folder of photos that comes with a member list, and which file a row's `photo` cell means.
#
# A cell is only looked up among the files that the caller offers, so it cannot reach any other file or an address.


class Photo(NamedTuple):
    path: str
    checksum: str  # SIZE-CRC32. A zip lists both for each file, so no file has to be unpacked
    read: Callable[[], bytes] | None  # None if the caller has the file and has not sent it


class Folder:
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
    """An address or an absolute path comes from another computer, so only its end can match. The longest end wins."""
    if "://" in cell:
        cell = unquote(re.split(r"[?#]", cell)[0])
    parts = [part for part in re.split(r"[/\\]", cell) if part != "."]
    is_from_elsewhere = bool(parts) and (parts[0] in ("", "..") or ":" in parts[0])
    parts = parts[-_MAX_PATH_DEPTH:]
    paths = ["/".join(parts[start:]) for start in range(len(parts) if is_from_elsewhere else 1)]
    return [path for path in paths if path]


# Add the members' photos to a sync's proposal: which files are new, and whether each shows the right person.
#
# A person's `sheet_photo` has the `checksum` of the file that they were last given and the `digest` of the picture that
# it became. It also notes a file that was `refused`, so that the file is not sent and searched again at every sync.


class PhotoProblem(NamedTuple):
    update: Update
    photo: str
    code: str
    detail: str


class PhotoSync:
    """The photos of one proposal. Call `select`, `check` and `enrol` in that order. Only `select` opens no file."""

    def __init__(
        self,
        connection: Connection,
        gallery: GalleryRow,
        proposal: Proposal,
        folder: Folder,
        bring_back: Collection[str],
    ) -> None:
        self._connection, self._gallery, self._proposal = connection, gallery, proposal
        self._folder, self._bring_back = folder, bring_back
        self._erased = ErasedFiles(connection, gallery.id)
        self._offers: dict[str, PreparedImage] = {}  # by identity id, which also stands for the person in an offer
        self._erased_checksums: list[str] = []
        self.problems: list[PhotoProblem] = []
        self.unused: list[str] = []

    @property
    def wanted(self) -> list[Photo]:
        """The files that have to be opened."""
        paths = {update.new_photo for update in self._proposal.updates if update.new_photo}
        return [self._folder.photos[path] for path in sorted(paths)]

    def select(self, members: MemberList) -> None:
        """Set `new_photo` on each update whose file is new to its member."""
        found = self._find_files(members)
        row_counts = Counter(photo.checksum for _, photo in found)
        digests = [digest for update, _ in found if (digest := (update.new.sheet_photo or {}).get("digest"))]
        stored = images_by_digest(self._connection, self._gallery.id, digests)
        for update, photo in found:
            state = update.new.sheet_photo or {}
            image = stored.get(state.get("digest", ""))
            own_image_id = image.id if image and image.identity_id == update.new.id else None
            is_same_file, has_consent = state.get("checksum") == photo.checksum, may_enrol_photo(update.row, update.new)
            if (is_same_file and own_image_id) or (update.old and not has_consent):
                continue
            is_shared = row_counts[photo.checksum] > 1  # such as a placeholder, which says nothing of who was erased
            was_erased = is_same_file or (photo.checksum in self._erased and not is_shared)
            if was_erased and not self._is_brought_back(update):
                self._leave_out(update, photo.path)
            elif not has_consent:
                continue
            elif state.get("refused") == self._refusal_key(photo):
                self.problems.append(PhotoProblem(update, photo.path, state.get("code", ""), state.get("detail", "")))
            elif is_shared and not own_image_id:
                self.problems.append(PhotoProblem(update, photo.path, Code.ENROLLED_AS_OTHER, _SHARED))
            else:
                update.new_photo, update.replaced_image_id = photo.path, own_image_id
        self._drop_joiners_left_out()

    def check(self, change: Change, readings: Readings) -> None:
        """Drop the new photos that are unusable or were erased, and add the risks of the others."""
        updates = {update.new.id: update for update in self._proposal.updates if update.new_photo}
        digests = [reading.sample.digest for reading in readings.values() if isinstance(reading, PreparedImage)]
        stored = images_by_digest(self._connection, self._gallery.id, digests)
        for identity_id, update in updates.items():
            photo = self._folder.photos[update.new_photo or ""]
            if isinstance(reading := readings[photo.path], SkippedImage):
                self._refuse(update, photo, reading)
                continue
            image = stored.get(reading.sample.digest)
            if not image and reading.sample.digest in self._erased and not self._is_brought_back(update):
                self._erased_checksums.append(photo.checksum)
                self._leave_out(update, photo.path)
                continue
            if image and image.identity_id != identity_id:
                update.risks.append("photo_of_another_member")
            self._offers[identity_id] = reading._replace(person=identity_id, image=identity_id)
        self._drop_joiners_left_out()

        # Each face is compared with all the member's pictures, including the one that it would replace.
        roster = change.before.roster
        pictured = [key for key in self._offers if roster.has(key) and roster.image_counts[roster.label_of(key)]]
        warnings = self._plan(change, [updates[key] for key in pictured], [])[1].warnings if pictured else []
        for key in {each.offer.person for each in warnings if each.code in ("not_same_person", "looks_like_other")}:
            updates[key].risks.append("different_face")

    def enrol(self, change: Change, applied: list[Update]) -> tuple[StoredGallery, EnrolmentPlan]:
        """Plan the enrolment of the applied updates' photos, and note each file in its member's `sheet_photo`."""
        remember_erased(change, self._erased_checksums)
        updates = {update.new.id: update for update in applied if update.new_photo}
        digests = [self._offers[key].sample.digest for key in updates]
        # A released photo moves here from the member who has it now.
        leaving = [image.id for image in images_by_digest(self._connection, self._gallery.id, digests).values()]
        leaving += [update.replaced_image_id for update in updates.values() if update.replaced_image_id]
        gallery, plan = self._plan(change, list(updates.values()), change.before.roster.image_ids.find_all(leaving))
        problems = [(each.offer.person, str(each.code), each.detail) for each in plan.warnings]
        for key, code, detail in [*problems, *((each.image, each.code, each.detail) for each in plan.skipped)]:
            self.problems.append(PhotoProblem(updates[key], updates[key].new_photo or "", code, detail))
        for refusal in plan.skipped:
            updates[refusal.image].new_photo = None
        steps = []
        for step in plan.steps:
            update = updates[step.offer.person]
            photo = self._folder.photos[update.new_photo or ""]
            update.new = update.new._replace(
                sheet_photo={"checksum": photo.checksum, "digest": step.offer.sample.digest}
            )
            if step.action is not Action.ADD:  # the member already has this picture
                update.new_photo = None
            steps.append(step._replace(offer=step.offer._replace(image=clean_filename(photo.path.rpartition("/")[2]))))
        return gallery, EnrolmentPlan(steps)

    def _find_files(self, members: MemberList) -> list[tuple[Update, Photo]]:
        """Without a `photo` column, a member's photo is the file that is named after their number."""
        found = []
        for update in self._proposal.updates:
            cell, number = update.row.photo, update.new.external_id or ""
            if "photo" not in members.header.fields and self._folder.has(number):
                cell = number
            try:
                if cell:
                    found.append((update, self._folder.find(cell)))
            except KernelfaceError as error:
                self.problems.append(PhotoProblem(update, cell, error.code, error.detail))
        self.unused = sorted(self._folder.photos.keys() - {photo.path for _, photo in found})
        return found

    def _plan(self, change: Change, updates: list[Update], leaving: list[int]) -> tuple[StoredGallery, EnrolmentPlan]:
        offers = [self._offers[update.new.id] for update in updates]
        gallery = StoredGallery(change, {update.new.id: update.new.name for update in updates}, offers, leaving)
        return gallery, plan_enrolment(offers, gallery, change.before.pipeline.main_kind, force=True)

    def _refuse(self, update: Update, photo: Photo, refusal: SkippedImage) -> None:
        detail = _SEVERAL_FACES if refusal.code is Code.SEVERAL_FACES else refusal.detail
        self.problems.append(PhotoProblem(update, photo.path, refusal.code, detail))
        update.new_photo = None
        if refusal.code is not Code.INVALID_ARCHIVE:  # a damaged zip says nothing about the photo
            note = {"refused": self._refusal_key(photo), "code": refusal.code.value, "detail": detail}
            update.new = update.new._replace(sheet_photo=(update.new.sheet_photo or {}) | note)

    def _refusal_key(self, photo: Photo) -> str:
        """Another recipe or another release may accept the file."""
        return f"{photo.checksum} {self._gallery.recipe['recipe']} {_RELEASE}"

    def _is_brought_back(self, update: Update) -> bool:
        return update.new.external_id in self._bring_back or update.row.external_id in self._bring_back

    def _leave_out(self, update: Update, path: str) -> None:
        update.new_photo = None
        self._proposal.left_out.append(LeftOut(update.row, "erased", path))

    def _drop_joiners_left_out(self) -> None:
        """A joiner with an erased photo is a person who was erased, so their record must not come back either."""
        lines = {each.row.line for each in self._proposal.left_out}
        self._proposal.updates = [each for each in self._proposal.updates if each.old or each.row.line not in lines]


def read_photos(pipeline: Pipeline, photos: list[Photo]) -> dict[str, PreparedImage | SkippedImage]:
    """Find and describe the face in each file. This is the slow part of a sync."""
    submissions = [Submission("", Upload(photo.path, photo.read)) for photo in photos if photo.read]
    offers, unusable = prepare_images(pipeline, submissions, cropped=False) if submissions else ([], [])
    return {offer.image: offer for offer in offers} | {refusal.image: refusal for refusal in unusable}

"""The photos of a member list: which file a row names, whether the file is new, and whose face it shows."""

import re
from collections import Counter, defaultdict
from functools import partial
from importlib.metadata import version
from typing import IO
from urllib.parse import unquote

from sqlalchemy import Connection

from ...errors import Code, KernelfaceError
from ...gallery.enrolment import EnrolmentPlan, PreparedImage, SkippedImage, Upload, plan_enrolment, prepare_images
from ...gallery.names import caseless, clean_filename
from ...gallery.zips import list_files, open_zip, read_member
from ...imaging.formats import MAX_IMAGE_BYTES
from ...recognition.pipeline import Pipeline
from ...store.rows import GalleryRow, has_declined, images_by_digest
from ...store.store import Change
from ..people.enrolment import StoredGallery
from .memory import ErasedFiles, may_enrol_photo, remember_erased, row_fingerprint
from .plan import Plan, Update
from .schemas import LeftOutRow, PhotoProblem

_MAX_DIRECTORY_BYTES = 16 * 2**20
_MAX_PATH_DEPTH = 20

_VERSION = version("kernelface")
_SEVERAL_FACES = "The photo has several faces. Crop it to the member."
_SHARED = "Several rows have this same photo. Give each member their own."
_ERASED = "This photo was deleted, replaced or moved, so it is not enrolled again and adds nobody."


class Folder:
    """The photo files that come with a list. A cell is looked up only here, so it reaches no other file or URL."""

    def __init__(self, zipped: IO[bytes] | None, checksums: dict[str, str] | None) -> None:
        """`checksums` has the SIZE-CRC32 of each path that the caller can send if it is needed."""
        self.is_absent = zipped is None and checksums is None
        self.checksums = dict(checksums or {})
        self.uploads: dict[str, Upload] = {}  # by path, the files that were sent
        if zipped:
            archive = open_zip(zipped, _MAX_DIRECTORY_BYTES)
            for member, parts in list_files(archive).items():
                path = "/".join(parts).encode(errors="replace").decode()
                self.checksums[path] = f"{member.file_size}-{member.CRC:08x}"  # from the zip's directory
                self.uploads[path] = Upload(path, partial(read_member, archive, member, MAX_IMAGE_BYTES))
        # A cell may leave out the folder that holds all the files, and the file's extension.
        self._by_exact_name = {path: path for path in self.checksums}
        if len({path.partition("/")[0] for path in self.checksums}) == 1:
            self._by_exact_name = {path.partition("/")[2]: path for path in self.checksums} | self._by_exact_name
        self._by_spelling: dict[str, set[str]] = defaultdict(set)
        for name, path in self._by_exact_name.items():
            for spelling in (key := caseless(name), key.rpartition(".")[0]):
                self._by_spelling[spelling].add(path)

    def has(self, cell: str) -> bool:
        return caseless(cell) in self._by_spelling

    def find(self, cell: str) -> str:
        """Return the path of the file that a cell names."""
        for name in _possible_names(cell):
            if name in self._by_exact_name:
                return self._by_exact_name[name]
            if len(paths := self._by_spelling.get(caseless(name), set())) > 1:
                raise KernelfaceError(Code.INVALID_REQUEST, "Several files have that name. Give its exact spelling.")
            if paths:
                return next(iter(paths))
        raise KernelfaceError(Code.IMAGE_NOT_FOUND, "The folder of photos has no such file.")

    def prepare(self, pipeline: Pipeline, paths: set[str]) -> dict[str, PreparedImage | SkippedImage]:
        """Find the face in each file, and extract its descriptors. This is the slow part of a sync."""
        uploads = [self.uploads[path] for path in sorted(paths)]
        if not uploads:  # a sync with no new photo works without the networks
            return {}
        images, unusable = prepare_images(pipeline, uploads, cropped=False)
        return {image.filename: image for image in images} | {file.image: file for file in unusable}


def _possible_names(cell: str) -> list[str]:
    """List the paths that a cell may mean, longest first. Of a URL or an absolute path, only the end can match."""
    if "://" in cell:
        cell = unquote(re.split(r"[?#]", cell)[0])
    parts = [part for part in re.split(r"[/\\]", cell) if part != "."]
    is_from_elsewhere = bool(parts) and (parts[0] in ("", "..") or ":" in parts[0])
    parts = parts[-_MAX_PATH_DEPTH:]
    paths = ["/".join(parts[start:]) for start in range(len(parts) if is_from_elsewhere else 1)]
    return [path for path in paths if path]


class PhotoSync:
    """Add the photos to a plan. The constructor opens no file. Then call `check`, and last `plan_enrolment`.

    A person's `sheet_photo` has the `checksum` of their last file and the `digest` of the picture that it became. It
    also notes a file that was `refused`, so that the file is not sent and searched for a face again at every sync. The
    checksum of a file that is `withheld` from a member who declined keeps the file out after the member is deleted.
    """

    def __init__(self, connection: Connection, gallery: GalleryRow, plan: Plan, folder: Folder) -> None:
        self._plan, self._folder = plan, folder
        self._stored_images = partial(images_by_digest, connection, gallery.id)
        self._erased = ErasedFiles(connection, gallery.id)
        self._newly_erased: list[str] = []  # more fingerprints of the same pictures
        self._images: dict[str, PreparedImage] = {}  # by identity id
        self._refused_by = f"{gallery.recipe['recipe']} {_VERSION}"  # another recipe or version may accept a file

        found = [] if folder.is_absent else self._find_files()
        row_counts = Counter(folder.checksums[path] for _, path in found)
        stored = self._stored_images([_sheet_photo(update).get("digest", "") for update, _ in found])
        for update, path in found:
            image = stored.get(_sheet_photo(update).get("digest", ""))
            own_image_id = image.id if image and image.identity_id == update.new.id else None
            self._select(update, path, own_image_id, is_shared=row_counts[folder.checksums[path]] > 1)
        self.new_paths = {update.new_photo for update in plan.updates if update.new_photo}
        if unsent := sorted(self.new_paths - folder.uploads.keys()):
            detail = f"{len(unsent):,} photos are new. Send the request again, with those in `photos`."
            raise KernelfaceError(Code.PHOTOS_NEEDED, detail, photos=unsent)

    def _find_files(self) -> list[tuple[Update, str]]:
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
        self._plan.unused_photos = sorted(self._folder.checksums.keys() - {path for _, path in found})
        return found

    def _select(self, update: Update, path: str, own_image_id: str | None, *, is_shared: bool) -> None:
        """Set `new_photo` if the file is new to its member. `own_image_id` is the picture from their last file."""
        state, checksum, has_consent = _sheet_photo(update), self._folder.checksums[path], may_enrol_photo(update.new)
        is_same_file = state.get("checksum") == checksum
        if has_declined(update.new):
            _add_to_sheet_photo(update, withheld=checksum)
        if (is_same_file and own_image_id) or (update.old and not has_consent):
            return
        # A shared file, such as a placeholder, says nothing of who was erased.
        was_erased = is_same_file or (checksum in self._erased and not is_shared)
        if was_erased and not self._plan.is_brought_back(update):
            self._leave_out(update, path, checksum)
        elif not has_consent:
            return
        elif state.get("refused") == f"{checksum} {self._refused_by}":
            self._add_problem(update, path, state.get("code", ""), state.get("detail", ""))
        elif is_shared and not own_image_id:
            self._add_problem(update, path, Code.ENROLLED_AS_OTHER, _SHARED)
        else:
            update.new_photo, update.replaced_image_id = path, own_image_id

    def check(self, change: Change, prepared: dict[str, PreparedImage | SkippedImage]) -> None:
        """Drop the new photos that are unusable or were erased, and add the risks of the others."""
        digests = [image.sample.digest for image in prepared.values() if isinstance(image, PreparedImage)]
        stored = self._stored_images(digests)
        for identity_id, update in _with_new_photo(self._plan.updates).items():
            path = update.new_photo
            if isinstance(image := prepared[path], SkippedImage):
                self._refuse(update, path, image)
                continue
            digest = image.sample.digest
            if digest not in stored and digest in self._erased and not self._plan.is_brought_back(update):
                self._newly_erased.append(self._folder.checksums[path])  # so that the file is not sent again
                self._leave_out(update, path, digest)
                continue
            if digest in stored and stored[digest].identity_id != identity_id:
                update.risks.append("photo_of_another_member")
            # An enrolment reports by file name, and two members' files may have the same name.
            self._images[identity_id] = image._replace(person=identity_id, filename=identity_id)
        self._compare_faces(change)

    def _compare_faces(self, change: Change) -> None:
        """Compare each new face with the enrolled pictures, including the picture that it would replace."""
        roster, updates = change.before.roster, _with_new_photo(self._plan.updates)
        pictured = set(roster.identity_ids[: roster.pictured])
        # Without the networks there are too many false look-alikes, so a member's first photo is not checked.
        if not change.before.pipeline.main_kind.prior.decisive:
            updates = {identity_id: update for identity_id, update in updates.items() if identity_id in pictured}
        if updates and pictured:
            _, enrolment = self._enrolment(change, updates, replacing=False)
            for _, warning in enrolment.warnings:
                people = {warning.image, warning.identity}
                if warning.code in ("not_same_person", "looks_like_other") and people & pictured:
                    updates[warning.image].risks.append("different_face")

    def plan_enrolment(self, change: Change) -> tuple[StoredGallery, EnrolmentPlan]:
        """Plan the enrolment of the applied updates' photos, and note each file in its member's `sheet_photo`."""
        remember_erased(change, self._newly_erased)
        updates = _with_new_photo(self._plan.applied)
        gallery, enrolment = self._enrolment(change, updates, replacing=True)
        for _, warning in enrolment.warnings:
            update = updates[warning.image]
            self._add_problem(update, update.new_photo, warning.code, warning.detail)
        for refusal in enrolment.skipped:
            update = updates[refusal.image]
            self._add_problem(update, update.new_photo, refusal.code, refusal.detail)
            update.new_photo = ""
        images = []
        for image in enrolment.images:
            update, path = updates[image.person], updates[image.person].new_photo
            state = {"checksum": self._folder.checksums[path], "digest": image.sample.digest}
            update.new = update.new._replace(sheet_photo=state)
            if image.already_enrolled:
                update.new_photo = ""
            images.append(image._replace(filename=clean_filename(path.rpartition("/")[2])))
        return gallery, EnrolmentPlan(images)

    def _enrolment(
        self, change: Change, updates: dict[str, Update], *, replacing: bool
    ) -> tuple[StoredGallery, EnrolmentPlan]:
        """With `replacing`, a photo replaces its member's last one, and moves from any other member who has it."""
        images = [self._images[identity_id] for identity_id in updates]
        names = {identity_id: update.new.name for identity_id, update in updates.items()}
        replaced = [update.replaced_image_id for update in updates.values() if replacing and update.replaced_image_id]
        gallery = StoredGallery(change, images, names, replaced, take_over=replacing)
        return gallery, plan_enrolment(images, gallery, force=True)

    def _add_problem(self, update: Update, path: str, code: str, detail: str) -> None:
        self._plan.photo_problems.append(PhotoProblem(**update.row_fields(), photo=path, code=code, detail=detail))

    def _refuse(self, update: Update, path: str, refusal: SkippedImage) -> None:
        detail = _SEVERAL_FACES if refusal.code is Code.SEVERAL_FACES else refusal.detail
        self._add_problem(update, path, refusal.code, detail)
        update.new_photo = ""
        if refusal.code is not Code.INVALID_ARCHIVE:  # a damaged zip says nothing about the photo
            refused = f"{self._folder.checksums[path]} {self._refused_by}"
            _add_to_sheet_photo(update, refused=refused, code=refusal.code.value, detail=detail)

    def _leave_out(self, update: Update, path: str, fingerprint: str) -> None:
        """Report an erased photo. If the row is the erased person's own, do not add their record either."""
        update.new_photo = ""
        name, end = update.new.name, update.new.valid_until
        if update.old is None:
            if row_fingerprint(fingerprint, name, end) not in self._erased:
                update.risks.append("former_member")
                return
            update.is_left_out = True
            self._newly_erased.append(row_fingerprint(self._folder.checksums[path], name, end))
        self._plan.left_out.append(LeftOutRow(**update.row_fields(), reason="erased", photo=path, detail=_ERASED))


def _with_new_photo(updates: list[Update]) -> dict[str, Update]:
    return {update.new.id: update for update in updates if update.new_photo}


def _sheet_photo(update: Update) -> dict[str, str]:
    return update.new.sheet_photo or {}


def _add_to_sheet_photo(update: Update, **fields: str) -> None:
    update.new = update.new._replace(sheet_photo=_sheet_photo(update) | fields)

"""Export from, and import into, the store of an in-process client."""

from io import BytesIO

from kernelface.server.galleries.transfer import export_gallery, import_gallery


def exported(api, gallery="default"):
    file = BytesIO()
    export_gallery(api.app.state.backend.store, gallery, file)
    return file.getvalue()


def imported(api, data, gallery=None, keep_expired=None):
    """Without `keep_expired`, it is a failure to be asked."""
    return import_gallery(api.app.state.backend.store, gallery, BytesIO(data), keep_expired)

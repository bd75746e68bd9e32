"""GStreamer's RTSP server, which plays an MP4 file of H.264 to each client in real time. It stands for a camera.

Run by the system's Python, which has GStreamer's bindings: rtsp_server.py FILE PORT USER [CERTIFICATE KEY], with the
password in RTSP_PASSWORD. It prints its port once it listens.
"""

import os
import sys

import gi

gi.require_version("Gst", "1.0")
gi.require_version("GstRtsp", "1.0")
gi.require_version("GstRtspServer", "1.0")
from gi.repository import Gio, GLib, Gst, GstRtsp, GstRtspServer  # noqa: E402

path, port, user, *tls_files = sys.argv[1:]
Gst.init(None)
factory = GstRtspServer.RTSPMediaFactory()
factory.set_launch(f'( filesrc location="{path}" ! qtdemux ! rtph264pay name=pay0 pt=96 )')

viewer, token = GstRtspServer.RTSPPermissions(), GstRtspServer.RTSPToken()
for permission in ("media.factory.access", "media.factory.construct"):
    viewer.add_permission_for_role("viewer", permission, True)
factory.set_permissions(viewer)
token.set_string("media.factory.role", "viewer")
auth = GstRtspServer.RTSPAuth()
auth.set_supported_methods(GstRtsp.RTSPAuthMethod.DIGEST)
auth.add_digest(user, os.environ["RTSP_PASSWORD"], token)
if tls_files:
    auth.set_tls_certificate(Gio.TlsCertificate.new_from_files(*tls_files))

server = GstRtspServer.RTSPServer(address="127.0.0.1", service=port)
server.set_auth(auth)
server.get_mount_points().add_factory("/door", factory)
if not server.attach(None):
    sys.exit("The port is taken.")
print(server.get_bound_port(), flush=True)
GLib.MainLoop().run()

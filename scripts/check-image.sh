#!/usr/bin/env bash
# Build the Dockerfile and use the image, with no container engine and no image registry. For root on Debian.
set -euo pipefail
cd "$(dirname "$0")/.."

# After the builders come a camera's video and an RTSP server, for `kernelface watch` in the image.
packages=(buildah debootstrap ffmpeg python3-gi gir1.2-gst-rtsp-server-1.0 gstreamer1.0-plugins-good)
if ! dpkg --status "${packages[@]}" >/dev/null 2>&1; then
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "${packages[@]}"
fi
work=$(mktemp -d)
trap 'rm -rf --one-file-system "$work"' EXIT
buildah=(buildah --root "$work/storage" --runroot "$work/run" --storage-driver vfs)
buildah() { command "${buildah[@]}" "$@"; }

echo "== A stand-in for the base image: Debian with Python, from this machine's own mirror"
suite=$(. /etc/os-release && echo "$VERSION_CODENAME")
mirrors() { apt-get indextargets --format '$(REPO_URI)' "Codename: $suite" "Created-By: Packages"; }
[[ -n $(mirrors) ]] || apt-get update -qq
debootstrap --variant=minbase --include=python3-venv "$suite" "$work/base" "$(mirrors | sed -n 1p)" >/dev/null
rm -rf "$work"/base/var/cache/apt/* "$work"/base/var/lib/apt/lists/* "$work"/base/usr/share/{doc,locale,man}
# The build installs from wheels that the host downloads, so it needs no network of its own.
printf '[global]\nno-index = true\nfind-links = /wheels\n' >"$work/base/etc/pip.conf"
python3 -m pip download --quiet --only-binary :all: --dest "$work/wheels" --requirement constraints.txt setuptools \
    --python-version "$(chroot "$work/base" /usr/bin/python3 -c 'import platform; print(platform.python_version())')"
base=$(buildah from scratch)
buildah add --quiet "$base" "$work/base" / >/dev/null
buildah config --env PATH=/usr/local/bin:/usr/sbin:/usr/bin "$base"
buildah commit --quiet --rm "$base" kernelface-base >/dev/null

echo "== Build"
# With the networks at hand, the build fetches them from a mirror on this machine.
weights=${KERNELFACE_TEST_WEIGHTS:-${KERNELFACE_TEST_DATA:+$KERNELFACE_TEST_DATA/weights}}
mirror=() networks=optional
[[ -z $weights ]] || mirror=(python3 -m tests.support.hub "$weights") networks=required
"${mirror[@]}" "${buildah[@]}" build --quiet --format docker --isolation chroot --pull-never \
    --volume "$work/wheels:/wheels:ro" --build-arg BASE=kernelface-base --build-arg HF_ENDPOINT \
    --build-arg NETWORKS=$networks --tag kernelface .
buildah images --format '{{.Name}} {{.Size}}'

echo "== Run"
container=$(buildah from --pull-never kernelface)
buildah run --isolation chroot "$container" -- kernelface --help >/dev/null
buildah inspect --type image kernelface >"$work/image.json"
KERNELFACE_TEST_IMAGE=$(buildah mount "$container") KERNELFACE_TEST_IMAGE_JSON=$work/image.json \
    ${PYTEST:-uv run pytest} -v tests/proof/check_image.py

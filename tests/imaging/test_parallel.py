import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from io import BytesIO
from types import SimpleNamespace

import joblib
import pytest
from PIL import Image

from kernelface import process
from kernelface.errors import KernelfaceError
from kernelface.imaging.codec import decode, run_by_size
from kernelface.imaging.sample import take_sample


def test_threads_follow_the_cpu_quota_and_not_the_affinity_mask(monkeypatch):
    monkeypatch.setattr("os.cpu_count", lambda: 16)
    monkeypatch.setattr("os.sched_getaffinity", lambda _: set(range(16)), raising=False)
    monkeypatch.setattr(joblib.externals.loky.backend.context, "_cpu_count_cgroup", lambda _: 3)
    assert process.picture_threads.__wrapped__() == 3


def test_results_keep_the_order_of_their_tasks():
    def slower_if_even(number):
        time.sleep(0.002 * (number % 2 == 0))
        return number

    assert list(process.in_parallel(partial(slower_if_even, number) for number in range(40))) == list(range(40))


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "PPM"])
def test_large_photos_keep_to_a_few_threads(kind):
    def width_and_thread(data):
        return run_by_size(data, lambda: (decode(data).width, threading.current_thread().name))

    widths, files = [2_000, 100] * 8, {}
    for width in set(widths):
        Image.new("L", (width, 1_500)).save(file := BytesIO(), kind)
        files[width] = file.getvalue()
    with ThreadPoolExecutor(16) as threads:
        results = list(threads.map(width_and_thread, [files[width] for width in widths]))
    assert [width for width, _ in results] == widths
    large, small = ({thread for _, thread in results[start::2]} for start in (0, 1))
    assert len(large) <= 3
    assert large.isdisjoint(small)


@pytest.mark.parametrize(("width", "is_moved"), [(100, False), (2_000, True)])
def test_enrolment_searches_an_image_once_and_moves_only_a_large_one_to_another_thread(width, is_moved):
    threads = []
    detector = SimpleNamespace(find=lambda *_: threads.append(threading.current_thread()) or [])
    Image.new("L", (width, 1_500)).save(file := BytesIO(), "JPEG", progressive=True)
    with pytest.raises(KernelfaceError, match="No face"):
        take_sample(file.getvalue(), detector, cropped=False)
    assert [thread is not threading.current_thread() for thread in threads] == [is_moved]

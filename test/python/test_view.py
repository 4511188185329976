"""`framecast view` in Chromium, and frames in a notebook."""

import base64
import http.client
import http.server
import io
import os
import re
import shutil
import socket
import ssl
import subprocess
import threading

import h5py
import hdf5plugin
import numpy as np
import PIL.Image
import pytest
from playwright.sync_api import expect, sync_playwright

QUADRANTS = [[220, 30, 30], [30, 220, 30], [30, 30, 220], [200, 200, 200]]
COLOURS = np.array(QUADRANTS, "u1").reshape(2, 2, 3).repeat(32, 0).repeat(48, 1)
expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser(private_network):
    if not shutil.which("chromium"):  # Ubuntu has it only as a snap.
        (pytest.fail if os.environ.get("CI") else pytest.skip)("it needs Chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=["--no-proxy-server"])


@pytest.fixture
def page(browser):
    """It must have no error, and fetch nothing from elsewhere."""
    with browser.new_context(viewport={"width": 1200, "height": 800}, ignore_https_errors=True) as context:
        opened, errors, fetched = context.new_page(), [], []
        opened.on("pageerror", lambda error: errors.append(error))
        opened.on("request", lambda request: fetched.append(request.url))
        opened.set_default_timeout(60_000)
        yield opened
    assert errors == []
    assert all(re.match(r"https?://127\.0\.0\.1:", url) for url in fetched)


@pytest.fixture
def view(client, start):
    def serve(*options, listen="127.0.0.1:0"):
        server = start("framecast", "view", "--listen", listen, *options)
        return server.stdout.readline().split()[-1]

    return serve


@pytest.fixture
def showing(client, view, page):
    """Opens the page on a stream that has had one frame."""
    publishers = []

    def show(frame, **description):
        described = {"shape": frame.shape, "dtype": frame.dtype} if isinstance(frame, np.ndarray) else {}
        publishers.append(client.publisher("s", **(described | description), history=1))
        publishers[-1].publish(frame)
        page.goto(view("s"))
        expect(page.locator("#frame")).to_contain_text("Frame 0")
        return publishers[-1]

    yield show
    for publisher in publishers:
        publisher.abort()


def drawn(page, canvas="#picture"):
    """The part of a canvas that has something on it."""
    url = page.locator(canvas).evaluate("(canvas) => canvas.toDataURL()")
    image = PIL.Image.open(io.BytesIO(base64.b64decode(url.split(",")[1])))
    return np.asarray(image.crop(image.getbbox()).convert("RGB")).astype(int)


def quadrants(pixels):
    height, width, _ = pixels.shape
    return [pixels[y * height // 4, x * width // 4] for y in (1, 3) for x in (1, 3)]


def point_at(page, across, down):
    """For a square picture, by shares of it."""
    box = page.locator("#picture").bounding_box()
    side = min(box["width"], box["height"])
    page.mouse.move(
        box["x"] + box["width"] / 2 + (across - 0.5) * side,
        box["y"] + box["height"] / 2 + (down - 0.5) * side,
    )


def by_ffmpeg(*output):
    command = [
        "ffmpeg",
        "-v",
        "error",
        "-f",
        "rawvideo",
        "-pix_fmt",
        "rgb24",
        "-s",
        "96x64",
        "-i",
        "-",
        *output,
        "-",
    ]
    return subprocess.run(command, input=COLOURS.tobytes(), capture_output=True, check=True).stdout


def mosaic(cell):
    raw = np.empty(COLOURS.shape[:2], "u1")
    for place, letter in enumerate(cell):
        raw[place // 2 :: 2, place % 2 :: 2] = COLOURS[place // 2 :: 2, place % 2 :: 2, "rgb".index(letter)]
    return raw


def bitshuffled(array):
    with h5py.File(io.BytesIO(), "w") as file:
        data = file.create_dataset("d", data=array, chunks=array.shape, **hdf5plugin.Bitshuffle())
        return data.id.read_direct_chunk((0,) * array.ndim)[1]


def raw_video(pixels):
    return np.frombuffer(by_ffmpeg("-f", "rawvideo", "-pix_fmt", pixels), "u1")


KINDS = {
    "rgb": lambda: (COLOURS, {}),
    "planes": lambda: (COLOURS.transpose(2, 0, 1), {}),
    "bgr": lambda: (COLOURS[..., ::-1], {"format": "bgr8"}),
    "padded": lambda: (COLOURS, {"strides": (300, 3, 1)}),
    "rggb": lambda: (mosaic("rggb"), {"format": "bayer_rggb"}),
    "gbrg": lambda: (mosaic("gbrg"), {"format": "bayer_gbrg8"}),
    "nv12": lambda: (raw_video("nv12"), {"format": "nv12", "shape": (64, 96), "frame_bytes": 96 * 96}),
    "nv12 as OpenCV has it": lambda: (raw_video("nv12").reshape(96, 96), {"format": "NV12"}),
    "i420": lambda: (raw_video("yuv420p").reshape(96, 96), {"format": "i420"}),
    "uyvy": lambda: (raw_video("uyvy422").reshape(64, 96, 2), {"format": "uyvy"}),
    "jpeg": lambda: (by_ffmpeg("-f", "mjpeg", "-q:v", "2"), {"format": "jpeg", "frame_bytes": 99999}),
    "bslz4": lambda: (bitshuffled(COLOURS), {"format": "bslz4", "shape": COLOURS.shape}),
}


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_frame_has_its_colours_in_a_notebook(pair, kind):
    frame, description = KINDS[kind]()
    publisher, subscriber = pair(
        **({"shape": frame.shape} if isinstance(frame, np.ndarray) else {}) | description
    )
    publisher.publish(frame)
    pixels = np.asarray(PIL.Image.open(io.BytesIO(subscriber.next(60)._repr_png_())))
    assert pixels.shape == COLOURS.shape
    assert np.allclose(quadrants(pixels), QUADRANTS, atol=4)


def test_masked_pixels_leave_the_contrast_in_a_notebook(pair):
    publisher, subscriber = pair(shape=(20, 20), dtype="u4")
    publisher.publish(np.array([*range(19), 2**32 - 1], "u4").repeat(20).reshape(20, 20))
    levels = np.asarray(PIL.Image.open(io.BytesIO(subscriber.next(60)._repr_png_())))[:, 0]
    assert levels[[0, 6, 18, 19]].tolist() == [0, 85, 255, 255]


def test_samples_are_a_curve_in_a_notebook_and_what_is_unknown_is_text(client, pair):
    publisher, subscriber = pair(shape=640, dtype="f4")
    publisher.publish(np.linspace(0, 1, 640, dtype="f4"))
    inked = np.asarray(PIL.Image.open(io.BytesIO(subscriber.next(60)._repr_png_()))).min(axis=2) < 255
    assert (inked[-1, 0], inked[0, -1], inked[0, 0]) == (True, True, False)
    with client.publisher("t", frame_bytes=9, format="h264") as other, client.subscriber("t") as reader:
        other.publish(b"123")
        assert reader.next(60)._repr_png_() is None


@pytest.mark.parametrize("kind", ["rgb", "rggb", "nv12", "jpeg"])
def test_the_page_draws_colours(showing, page, kind):
    frame, description = KINDS[kind]()
    showing(frame, **description)
    assert np.allclose(quadrants(drawn(page)), QUADRANTS, atol=4)


def test_a_large_frame_is_shrunk_and_keeps_a_lone_peak(showing, page):
    frame = np.zeros((2048, 2048), "u2")
    frame[1537, 511] = 900
    with page.expect_response(
        lambda response: "api/frame" in response.url and response.status == 200
    ) as response:
        showing(bitshuffled(frame), shape=frame.shape, dtype="u2", format="bslz4")
    assert int(response.value.headers["content-length"]) < frame.nbytes / 8
    pixels = drawn(page)[..., 0]
    assert np.allclose(
        np.divide(np.unravel_index(pixels.argmax(), pixels.shape), pixels.shape), (0.75, 0.25), atol=0.01
    )


def test_colour_map_histogram_pixel_values_zoom_and_pause(showing, page):
    frame = np.arange(100, dtype="u8").reshape(10, 10) * 2**33 + 2**53 + 1
    publisher = showing(frame)
    assert drawn(page)[2, 2].tolist() == [0, 0, 0]
    assert drawn(page, "#histogram").shape[1] > 300
    page.select_option("#colours", "viridis")
    assert (drawn(page)[2, 2].tolist(), drawn(page)[-2, -2].tolist()) == ([68, 1, 84], [253, 231, 37])
    point_at(page, 0.35, 0.85)
    expect(page.locator("#pixel")).to_have_text(f"x 3, y 8: {frame[8, 3]}")

    with page.expect_response(re.compile("paused=1")):
        page.get_by_role("button", name="Pause").click()
    publisher.publish(frame + 1)
    point_at(page, 0.999, 0.999)
    with page.expect_response(re.compile("width=4&height=4")):
        for _ in range(3):
            page.mouse.wheel(0, -200)
    with page.expect_response(re.compile("width=4&height=4.*has=")):
        pass
    point_at(page, 0.1, 0.1)
    expect(page.locator("#pixel")).to_have_text(f"x 6, y 6: {frame[6, 6]}")
    page.get_by_role("button", name="Resume").click()
    expect(page.locator("#pixel")).to_have_text(f"x 6, y 6: {frame[6, 6] + 1}")


def test_complex_samples_are_a_spectrum_and_a_waveform(showing, page):
    showing(np.exp(2j * np.pi * 0.25 * np.arange(512)).astype("c8"))
    box = page.locator("#picture").bounding_box()
    page.mouse.move(box["x"] + 70 + (box["width"] - 90) * 384.5 / 512, box["y"] + 100)
    expect(page.locator("#pixel")).to_have_text(re.compile(r"at 0.2500 fs: (0|-?\d[.\d]*e-\d+|-?0\.000\d+)$"))
    page.select_option("#mode", "waveform")
    expect(page.locator("#pixel")).to_have_text(re.compile(r"at 384: 1, "))


def test_members_and_losses_are_listed_and_names_stay_text(client, showing, page):
    markup = "<img src=x onerror=alert(1)>"
    publisher = showing(b"123", frame_bytes=9, format=markup, name=markup, attributes={markup: markup})
    expect(page.locator("#trouble")).to_contain_text("the format is not known")
    with client.subscriber("s", name="<b>reader", history=0) as reader:
        publisher.declare_dropped(7)
        publisher.publish(b"4")
        reader.next(60).done()
        expect(page.locator("tr", has_text="<b>reader (lossless)").locator("td").last).to_have_text("7")
    expect(page.locator("tr", has_text="(latest)")).to_have_count(1)
    expect(page.locator("details")).to_contain_text(f"{markup} = {markup}")
    assert page.locator("img, b").count() == 0


def test_only_a_click_joins_a_stream_and_its_failure_is_told(client, view, page):
    with client.publisher("camera", shape=(8, 8)) as camera:
        page.goto(view())
        expect(page.get_by_role("button", name="camera")).to_be_visible()
        with page.expect_response(re.compile("api/streams")):
            assert (page.locator("#title").inner_text(), camera.stats().subscribers) == ("Choose a stream", 0)
        page.get_by_role("button", name="camera").click()
        camera.wait_for(1, 60)
        camera.publish(np.zeros((8, 8), "u1"))
        expect(page.locator("#frame")).to_contain_text("Frame 0")
        camera.fail("the cable is out")
        expect(page.locator("#trouble")).to_contain_text("the cable is out")


def status_of(url, path="/api/streams", context=None, **headers):
    place = url.split("/")[2].replace("0.0.0.0", "127.0.0.1")
    connection = (
        http.client.HTTPSConnection(place, context=context) if context else http.client.HTTPConnection(place)
    )
    connection.request("GET", path, headers=headers)
    return connection.getresponse().status


def test_another_sites_page_reads_nothing(view, page):
    url = view("s")
    assert [
        status_of(url),
        status_of(url, Host="rebound.test"),
        status_of(url, Origin="http://other.test"),
    ] == [200, 403, 403]
    assert status_of(url, "/api/frame?stream=t") == 400
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), http.server.BaseHTTPRequestHandler) as other:
        threading.Thread(target=other.serve_forever, daemon=True).start()
        page.goto(f"http://127.0.0.1:{other.server_port}/")
        for mode in ("cors", "no-cors"):
            attempt = "([url, mode]) => fetch(url, {mode}).then(() => 'read', () => 'refused')"
            assert page.evaluate(attempt, [f"{url}api/streams", mode]) == "refused"
        other.shutdown()


def test_beyond_loopback_it_needs_tls_and_a_token(client, start, view, page, tmp_path):
    request = "openssl req -x509 -newkey rsa:2048 -noenc -subj /CN=view -keyout key -out crt"
    subprocess.run(
        [*request.split(), "-addext", "subjectAltName=IP:127.0.0.1"],
        cwd=tmp_path,
        check=True,
        capture_output=True,
    )
    (tmp_path / "token").write_text((token := "0123456789abcdef" * 4) + "\r\n")
    tls = ["--page-certificate", tmp_path / "crt", "--page-key", tmp_path / "key"]
    secret = ["--page-token-file", tmp_path / "token"]
    for given in ([], tls, secret):
        assert (
            "needs TLS and a token"
            in start("framecast", "view", "--listen", "0.0.0.0:0", *given).communicate(timeout=60)[1]
        )
    url = view(*tls, *secret, listen="0.0.0.0:0")
    trusting = ssl.create_default_context(cafile=tmp_path / "crt")
    tries = ["", f"Bearer {token[::-1]}", f"Bearer {token}"]
    assert [status_of(url, context=trusting, Authorization=given) for given in tries] == [401, 401, 200]
    with client.publisher("camera", frame_bytes=1):
        page.goto(url.replace("0.0.0.0", "127.0.0.1"))
        page.get_by_label("Token").fill(token)
        page.get_by_role("button", name="Open").click()
        expect(page.get_by_role("button", name="camera")).to_be_visible()


def test_a_port_that_is_taken_is_told(start):
    with socket.create_server(("127.0.0.1", 0), reuse_port=True) as taken:
        server = start("framecast", "view", "--listen", f"127.0.0.1:{taken.getsockname()[1]}")
        assert "the port is taken" in server.communicate(timeout=60)[1]

"""Opening a page in headless Chromium, with no network."""

import base64
import hashlib
import json
import re
import shutil
import subprocess
from html import escape, unescape
from html.parser import HTMLParser

from tests.components import missing

OFFLINE = (
    "--host-resolver-rules=MAP * ~NOTFOUND",
    "--no-proxy-server",
    "--disable-background-networking",
    "--disable-component-update",
    "--no-first-run",
)

# Charts are canvases. This copies the text drawn on them into the page, and marks those that hold a series' colour.
WATCH_CANVASES = """
const drawnTexts = new Set(), fillText = CanvasRenderingContext2D.prototype.fillText;
CanvasRenderingContext2D.prototype.fillText = function (text, ...place) {
  drawnTexts.add(text);
  fillText.call(this, text, ...place);
};
addEventListener("load", () => {
  for (const canvas of document.querySelectorAll("canvas")) {
    const { left, top, width, height } = Chart.getChart(canvas).chartArea;
    const pixels = canvas.getContext("2d").getImageData(left, top, width, height).data;
    const isColoured = (red, at) => at % 4 === 0 && pixels[at + 3] > 99 && Math.abs(red - pixels[at + 2]) > 99;
    canvas.classList.toggle("painted", pixels.some(isColoured));
  }
  STEPS;
  document.body.append([...drawnTexts].join(" "));
});
"""


class Page(HTMLParser):
    """`text` is what a reader sees, charts' labels included; `elements` are the tags with their attributes."""

    def __init__(self, html):
        super().__init__()
        self.elements, self._texts = [], []
        self.feed(html)
        self.text = " ".join(" ".join(self._texts).split())

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))

    def handle_data(self, data):
        if self.cdata_elem not in ("script", "style"):
            self._texts.append(data)

    def count(self, css_class):
        return sum(css_class in (attributes.get("class") or "").split() for _, attributes in self.elements)


def chromium(html, folder, *options):
    program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if program is None:
        missing("Chromium")
    path = folder / "page.html"
    path.write_text(html, encoding="utf-8")
    # Chromium's own sandbox cannot start as root, as in a container.
    command = [program, "--headless", "--no-sandbox", "--disable-gpu", f"--user-data-dir={folder / 'profile'}"]
    command += [*OFFLINE, "--enable-logging=stderr", "--virtual-time-budget=5000", *options, path.as_uri()]
    result = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=120, check=True)
    # Errors of scripts, and whatever the page's policy refused to run or fetch.
    assert not [line for line in result.stderr.splitlines() if ":CONSOLE" in line], result.stderr
    return result.stdout


def shown_in_browser(html, folder, steps=""):
    """The `Page` once its scripts, and then the script `steps`, have run. Fails if anything reached the console."""
    return Page(chromium(_with_script(html, WATCH_CANVASES.replace("STEPS", steps)), folder, "--dump-dom"))


# Chromium's window cannot be as narrow as a phone, so the page is given a phone's width by a frame.
_PHONE = """<body style="margin: 0">
<iframe style="width: 390px; height: {height}px; border: 0" srcdoc="{page}"></iframe>
<script>addEventListener("message", ({{ data }}) => (document.title = data));</script></body>"""
DARK_MODE = "--blink-settings=preferredColorScheme=0"
AUTOMATIC_DARKENING = "--blink-settings=forceDarkModeEnabled=true"


def on_a_phone(html, height=5000):
    return _PHONE.format(height=height, page=escape(html))


def measured_on_a_phone(html, folder, expression, *options, before=""):
    """The value of a script's expression, once the page has loaded at 390 px. The script `before` runs first."""
    script = f'{before}; addEventListener("load", () => parent.postMessage(JSON.stringify({expression}), "*"));'
    dom = chromium(on_a_phone(_with_script(html, script)), folder, "--dump-dom", *options)
    return json.loads(unescape(re.search("<title>(.*?)</title>", dom)[1]))


def _with_script(html, script):
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    html = html.replace("script-src ", f"script-src 'sha256-{digest}' ", 1)
    return html.replace("</head>", f"<script>{script}</script></head>", 1)

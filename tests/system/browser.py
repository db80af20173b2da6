"""Chromium, for the tests of pages and the benchmark."""

import os
import shutil

from harness import TIMEOUT
from selenium import webdriver
from selenium.webdriver.chrome.service import Service

FLAGS = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
FLAGS += ["--disable-component-update", "--disable-sync", "--window-size=1440,1000"]
# speedscope draws with WebGL, which has to be emulated.
FLAGS += ["--enable-unsafe-swiftshader"]
# No page under test may need a name to be looked up.
FLAGS += ["--host-resolver-rules=MAP * ~NOTFOUND"]


def open_browser():
    """The caller quits it, which `with` does too."""
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    for flag in FLAGS + (["--no-sandbox"] if os.geteuid() == 0 else []):
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "SEVERE"})
    browser = webdriver.Chrome(service=Service(shutil.which("chromedriver")), options=options)
    browser.set_page_load_timeout(TIMEOUT)
    browser.set_script_timeout(TIMEOUT)
    return browser

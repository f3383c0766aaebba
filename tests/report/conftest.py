import os
import shutil
from dataclasses import replace

import numpy as np
import pytest

from ol_jax.data.dataset import Dataset
from ol_jax.data.prices import PriceList
from ol_jax.data.schema import Feature
from ol_jax.storage.folder import RunFolder
from ol_jax.storage.packing import Manifest
from ol_jax.training.config import Config

NAMES = (
    "__proto__",
    "<script>",
    "</script><!--",
    "$data ${title}",
    "a&amp;b",
    'x" onclick="',
    "kind",
    "é" * 300,
)
CLASSES = ("</script><img src=x onerror=alert(1)>", "<b>ill</b>", "constructor")
CATEGORIES = ("<svg onload=alert(2)>", "<style>*{display:none}")
CHROMIUM_FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]


@pytest.fixture(scope="session")
def marked_up(model, clinic):
    """The clinic and its model, with markup for every name, label, category and id."""
    features = tuple(Feature(name, CATEGORIES if name == "kind" else None) for name in NAMES)
    schema = replace(clinic.schema, features=features, classes=CLASSES)
    entries = zip(clinic.prices.entries, NAMES, strict=True)
    prices = PriceList(
        tuple(replace(each, feature=name, bundle=each.bundle and "<i>scan") for each, name in entries)
    )
    cells = clinic.test.cells.copy()
    cells[:, NAMES.index("kind")] = cells[:, NAMES.index("kind")] > 0
    test = replace(clinic.test, cells=cells, ids=np.char.add("<u>", clinic.test.ids))
    data = Dataset(schema, prices, clinic.train, clinic.validation, test)
    return replace(model, schema=schema, prices=prices), data


@pytest.fixture
def run(marked_up, tmp_path):
    model, data = marked_up
    folder = RunFolder(tmp_path / "<title>run")
    folder.path.mkdir()
    folder.write_manifest(Manifest.of(model))
    folder.write_table(data, Config().link(data), keep_rows=True)
    folder.write_model(model)
    return folder


@pytest.fixture(scope="module")
def browser():
    """OL_JAX_CHROMIUM names a browser that must work. Without it, one is looked for."""
    found = map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))
    if not (chromium := os.environ.get("OL_JAX_CHROMIUM") or next(filter(None, found), None)):
        pytest.skip("needs a browser: install Chromium, or set OL_JAX_CHROMIUM to its program")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=CHROMIUM_FLAGS)


@pytest.fixture
def visit(browser):
    """Opens a file. The test fails if the page logs, throws, alerts or asks for anything."""
    trouble, context = [], browser.new_context(offline=True)

    def visit(path):
        page = context.new_page()
        for event in ("console", "pageerror"):
            page.on(event, trouble.append)
        page.on("dialog", lambda dialog: (trouble.append(dialog), dialog.dismiss()))
        page.on("request", lambda request: request.url == path.as_uri() or trouble.append(request))
        page.goto(path.as_uri())
        return page

    yield visit
    context.close()
    assert not trouble

import io
import socket
from dataclasses import astuple

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from ol_jax.data import chunks
from ol_jax.data.schema import TableOptions
from ol_jax.datasets.loading import load_dataset, load_rows
from ol_jax.datasets.nhanes import JOINED
from ol_jax.errors import InputError
from ol_jax.training.config import Config

REASON = "needs tensorflow-datasets on Linux: install the extra `tfds`"
tfds = pytest.importorskip("tensorflow_datasets", reason=REASON)
pytest.importorskip("array_record", reason=REASON)

IMAGES = np.random.default_rng(0).integers(0, 256, (340, 2, 3, 1), np.uint8)
DROP = TableOptions(drop=("notes",))


def png(pixels):
    """Encoding an array would need TensorFlow."""
    Image.fromarray(pixels[..., 0]).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


class Shapes(tfds.core.GeneratorBasedBuilder):
    VERSION = tfds.core.Version("1.0.0")

    def _info(self):
        features = {
            "image": tfds.features.Image(shape=(2, 3, 1)),
            "label": tfds.features.ClassLabel(names=["round", "square"]),
            "about": {"city": tfds.features.Text(), "weight": np.float32},
            "notes": tfds.features.Sequence(np.int64),
        }
        return tfds.core.DatasetInfo(
            builder=self,
            features=tfds.features.FeaturesDict(features),
            supervised_keys=("image", "label"),
            disable_shuffling=True,
        )

    def _split_generators(self, manager):
        spans = {
            "train": (range(300), True),
            "test": (range(300, 330), True),
            "validation": (range(330, 340), False),
        }
        return {split: self._generate_examples(*span) for split, span in spans.items()}

    def _generate_examples(self, numbers, labelled):
        for number in numbers:
            about = {"city": ["Oslo", "Rome"][number % 2], "weight": number % 9 / 2}
            label = number % 2 if labelled else -1
            yield (
                number,
                {"image": png(IMAGES[number]), "label": label, "about": about, "notes": [1] * (number % 3)},
            )


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tfds")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tfds.core.utils.gcs_utils, "_is_gcs_disabled", True)
        patch.setattr(socket, "getaddrinfo", lambda *_: pytest.fail("The network was used."))
        patch.setenv("TFDS_DATA_DIR", str(folder / "default"))
        builder = Shapes(data_dir=folder, file_format="array_record")
        builder.download_and_prepare(download_config=tfds.download.DownloadConfig(try_download_gcs=False))
        yield folder


def test_images_become_pixels_and_splits_are_kept(folder):
    dataset = load_dataset("tfds:shapes", DROP, data_dir=folder)
    assert dataset.schema.names[:4] == ("about/city", "about/weight", "image_0_0", "image_0_1")
    assert dataset.schema.features[0].categories == ("Oslo", "Rome")
    assert dataset.schema.classes == ("round", "square")
    assert (len(dataset.train) + len(dataset.validation), dataset.store) == (300, None)
    np.testing.assert_allclose(dataset.test.cells[:, 2:], IMAGES[300:330].reshape(30, 6) / 255, rtol=1e-6)
    assert len(load_rows("tfds:shapes@validation", dataset.schema, labelled=False, data_dir=folder)) == 10
    assert Config("tfds:shapes").anchored().data == "tfds:shapes"


def test_a_large_set_is_streamed(folder, monkeypatch):
    monkeypatch.setattr(chunks, "HELD_ROWS", 100)
    monkeypatch.setattr(chunks, "CHUNK_CELLS", 1)
    dataset = load_dataset("tfds:shapes", DROP, data_dir=folder)
    assert len(dataset.store.counts) == 2
    assert len(dataset.store) == pytest.approx(255, abs=3)
    rows = load_rows("tfds:shapes@train", dataset.schema, labelled=True, data_dir=folder)
    assert rows.ids.tolist() == [str(number + 1) for number in range(300)]
    assert rows.labels.tolist() == [0, 1] * 150


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("tfds:absent", "tfds build absent"),
        ("tfds:shapes@extra", "no split 'extra'"),
        ("tfds:shapes", "'notes' holds things.*--drop"),
    ],
)
def test_refusals(folder, name, message):
    with pytest.raises(InputError, match=message):
        load_dataset(name, data_dir=folder)


def test_nhanes_is_prepared_on_first_use_and_reads_as_the_named_set(data_dir, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_: pytest.fail("The network was used."))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path / "default"))
    (tmp_path / "nhanes").mkdir()
    pd.read_csv(data_dir / JOINED)[::150].to_csv(tmp_path / JOINED, index=False)
    named = load_dataset("diabetes", data_dir=tmp_path)
    assert load_dataset("tfds:nhanes", data_dir=tmp_path).prices.total == 155
    assert not capsys.readouterr().out

    expected = load_rows("diabetes", named.schema, labelled=True, data_dir=tmp_path)
    (tmp_path / JOINED).unlink()
    rows = load_rows("tfds:nhanes/diabetes", named.schema, labelled=True, data_dir=tmp_path)
    np.testing.assert_equal(astuple(rows), astuple(expected))
    with pytest.raises(InputError, match="nhanes/diabetes_paper"):
        load_dataset("tfds:nhanes/other", data_dir=tmp_path)

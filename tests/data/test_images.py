import gzip
import struct

import numpy as np
import pytest
from matplotlib.image import imread

from ol_jax import InputError, OpportunisticClassifier, load
from ol_jax.data.images import in_patches, pixel_names
from ol_jax.data.prices import PriceList
from ol_jax.data.schema import TableOptions
from ol_jax.datasets.loading import load_dataset
from ol_jax.report.plots import UNBOUGHT


def images(rows=300):
    """Noise of 4 by 6 pixels in colour. The class tints the last corner."""
    rng = np.random.default_rng(0)
    X, y = rng.random((rows, 4, 6, 3)), rng.integers(2, size=rows)
    X[:, 2:, 4:, 1] += y[:, None, None]
    return X, y


def test_patches_are_bundles_and_ragged_at_the_edge():
    flat = PriceList.flat(pixel_names((3, 5)))
    assert [*map(len, in_patches(flat, 2, priced=False).actions)] == [4, 4, 2, 2, 2, 1]
    assert in_patches(flat, 2, priced=False).actions[1] == (
        "pixel_0_2",
        "pixel_0_3",
        "pixel_1_2",
        "pixel_1_3",
    )
    assert (in_patches(flat, 2, priced=False).total, in_patches(flat, 2, priced=True).total) == (6, 15)
    assert in_patches(PriceList.flat(pixel_names((2, 2, 3))), None, priced=False).total == 4


def test_images_are_bought_by_patch_drawn_and_saved(tmp_path):
    X, y = images()
    model = OpportunisticClassifier(method="mixture", patch=2, budget=1, settings={"components": 1}).fit(X, y)
    (bought,) = set(map(tuple, model.trace(X).acquired))
    assert {name[:9] for name in bought} == {"pixel_2_4", "pixel_2_5", "pixel_3_4", "pixel_3_5"}
    assert model.score(X, y) > 0.95
    with pytest.raises(InputError, match=r"shape \(6, 4, 3\)"):
        model.predict(X.swapaxes(1, 2))

    def hidden(budget):
        model.picture(tmp_path / "bought.png", X, budget=budget)
        return np.mean(np.abs(imread(tmp_path / "bought.png")[..., :3] - UNBOUGHT).max(2) < 0.005)

    assert hidden(1) / hidden(0) == pytest.approx(5 / 6, abs=0.03)
    model.save(tmp_path / "run")
    np.testing.assert_array_equal((again := load(tmp_path / "run")).predict(X), model.predict(X))
    assert again.fit(X, y).model_.prices == model.model_.prices


def test_a_patch_needs_images():
    with pytest.raises(InputError, match="square of an image"):
        OpportunisticClassifier(patch=2).fit(np.eye(20), np.arange(20) % 2)


def test_a_file_of_images_is_read_in_place(tmp_path):
    X, y = images(40)
    np.savez(tmp_path / "images.npz", X=np.asfortranarray(X), y=y)
    data = load_dataset(str(tmp_path / "images.npz"), TableOptions(target="y"), patch=2)
    assert len(data.prices.actions) == 6
    column = data.train.cells[:, data.schema.names.index("pixel_3_1_2")]
    np.testing.assert_allclose(column, X[data.train.ids.astype(int) - 1, 3, 1, 2], rtol=1e-6)


def test_fashion_mnist_and_miniboone_are_read_from_the_users_files(tmp_path):
    rng = np.random.default_rng(0)
    pixels, events = rng.integers(256, size=(40, 2, 3), dtype=np.uint8), rng.normal(size=(40, 50))
    events[0] = -999
    (tmp_path / "fashion-mnist").mkdir()
    for part in ("train", "t10k"):
        for name, array in (("images-idx3", pixels), ("labels-idx1", np.arange(40, dtype=np.uint8) % 2)):
            content = struct.pack(f">{array.ndim + 1}I", 0x800 + array.ndim, *array.shape) + array.tobytes()
            (tmp_path / f"fashion-mnist/{part}-{name}-ubyte.gz").write_bytes(gzip.compress(content))
    np.testing.assert_allclose(
        255 * load_dataset("fashion-mnist", data_dir=tmp_path).test.cells, pixels.reshape(40, 6), rtol=1e-6
    )

    with pytest.raises(InputError, match=r"miniboone/MiniBooNE_PID\.txt"):
        load_dataset("miniboone", data_dir=tmp_path)
    (file := tmp_path / "miniboone/MiniBooNE_PID.txt").parent.mkdir()
    np.savetxt(file, events, " %.6E", header=" 15 25", comments="")
    data = load_dataset("miniboone", data_dir=tmp_path)
    for rows in (data.train, data.validation, data.test):
        at = rows.ids.astype(int) - 1
        np.testing.assert_array_equal(rows.labels, at < 15)
        np.testing.assert_allclose(rows.cells, np.where(events == -999, np.nan, events)[at], rtol=1e-5)
    np.savetxt(file, events[1:], header=" 15 25", comments="")
    with pytest.raises(InputError, match="events that it counts"):
        load_dataset("miniboone", data_dir=tmp_path)
